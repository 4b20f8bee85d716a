// Statistics of whole arrays. They are computed on all threads, and do not
// depend on the number of threads.

#ifndef RP_LIB_STUDY_CORE_METRICS_STATISTICS_H
#define RP_LIB_STUDY_CORE_METRICS_STATISTICS_H

#include "rp/Arrays/Array.h"
#include "rp/Study/Measurements.h"

namespace rp {

/// The distance between two float arrays. It ignores an infinity or a NaN that
/// both arrays have at the same position.
struct Distance {
  void add(const Distance &other);
  /// Returns `differenceNorm / norm`, or infinity if `largest` is infinite.
  double relativeTo(double norm) const;
  double relative() const { return relativeTo(referenceNorm); }

  /// Two Euclidean norms, and the largest absolute difference.
  double differenceNorm = 0, referenceNorm = 0, largest = 0;
  int64_t nonFinite = 0;
};
Distance distanceOf(const ArrayView &got, const ArrayView &reference);

/// Views `count` adjacent elements of an array as a vector.
ArrayView elementsOf(const ArrayView &array, int64_t first, int64_t count);

/// Gives the bits of `distanceOf` for two arrays that come in pieces.
class DistanceSum {
public:
  void add(const ArrayView &got, const ArrayView &reference);
  Distance total();

private:
  /// Adds the elements in `rests`.
  void addRests();

  Distance sum;
  /// Each array's elements that do not yet fill a block.
  struct Rest {
    RankedTensorType type;
    std::string bytes;
  };
  std::array<Rest, 2> rests;
};

/// Arrays are summed in chunks, and each chunk in interleaved lanes. This fixes
/// the order of the additions.
constexpr int64_t chunkSize = 1024, laneCount = 4;
/// Gives the result of `distanceOf` from three f64 `figures` for each lane: the
/// sum of squared differences, the sum of the reference's squares, and the
/// largest difference. Returns nothing if a sum may have overflowed or
/// underflowed.
std::optional<Distance> distanceFromLanes(ArrayRef<Array> figures,
                                          Type element);

/// For each row along the last dimension, whether its largest entry is at the
/// same position as the reference's. A row with a NaN never agrees.
std::vector<char> topAgreementsOf(const ArrayView &got,
                                  const ArrayView &reference);

/// The position of the first such real number.
std::optional<int64_t> findNaNOrPlusInfinity(const ArrayView &values);

/// A value overflows if its magnitude exceeds `limit`, or if it rounds to an
/// infinity or a NaN. NaNs in `values` are not counted.
RangeProfile rangeOf(const ArrayView &values, const ArrayView &rounded,
                     double limit);

/// The largest finite magnitude at each index of a dimension.
std::vector<double> peaksAlong(const ArrayView &values, int64_t dim);

/// Counts and extremes of the elements of a rounded array and of its reference.
/// Elements that the reference masks out are ignored.
struct ElementStatistics {
  void add(const ElementStatistics &other);

  /// How many of the reference's elements are not 0, and how many of those were
  /// rounded to 0.
  int64_t nonZero = 0, vanished = 0;
  bool areWhole = true;
  /// The position of the first element of each kind, or -1. A shared infinity
  /// or NaN is one that the reference has too.
  enum Kind { Infinity, NaN, SharedNaN, SharedInfinity, NumKinds };
  std::array<int64_t, NumKinds> first{-1, -1, -1, -1};
  /// The smallest finite value, and the largest finite magnitude in each array.
  double least = 0, largest = 0, largestOfReference = 0;
  /// The largest magnitude in the reference that was rounded to 0.
  double largestVanished = 0;
};
ElementStatistics
elementStatisticsOf(const ArrayView &got, const ArrayView &reference,
                    std::optional<double> maskFloor = std::nullopt);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_METRICS_STATISTICS_H
