// Figures of whole arrays. They use all threads, and do not depend on how many.

#ifndef RP_LIB_STUDY_CORE_METRICS_STATISTICS_H
#define RP_LIB_STUDY_CORE_METRICS_STATISTICS_H

#include "rp/Study/Study.h"

namespace rp {

/// How far a float array is from another. An infinity or a NaN that both have
/// in one place is left out.
struct Distance {
  void add(const Distance &other);
  /// Not finite if `largest` is not.
  double relativeTo(double norm) const;
  double relative() const { return relativeTo(size); }

  /// The norms of the difference and of the reference.
  double off = 0, size = 0, largest = 0;
  int64_t nonFinite = 0;
};
Distance distanceOf(const ArrayView &got, const ArrayView &reference);

/// A chunk's values are summed in so many interleaved lanes, each in order.
constexpr int64_t chunkSize = 1024, laneCount = 4;
/// `distanceOf`, from each lane's sums of the squared differences and of the
/// squared reference, and its largest difference, in f64. Nothing, if those
/// have left the range in which they can be trusted.
std::optional<Distance> distanceFromLanes(ArrayRef<Array> figures,
                                          Type element);

/// For each row along the last dimension, whether its best column stays. A row
/// that holds a NaN agrees with none.
std::vector<char> agreementsOf(const ArrayView &got,
                               const ArrayView &reference);

/// A value overflows if it is above `limit`, or its rounding is not finite. A
/// NaN is no value.
RangeProfile rangeOf(const ArrayView &values, const ArrayView &rounded,
                     double limit);

/// The largest finite magnitude at each index of a dimension.
std::vector<double> peaksAlong(const ArrayView &values, int64_t dim);

/// What befell single elements, other than those that are masked in
/// `reference`.
struct Mishaps {
  void add(const Mishaps &other);

  /// Of the reference's elements that are not 0, and of those that became 0.
  int64_t nonZero = 0, vanished = 0;
  bool areWhole = true;
  /// The first element of each kind, or -1. A shared one is the same in
  /// `reference`.
  enum Kind { Infinity, NaN, SharedNaN, SharedInfinity, NumKinds };
  std::array<int64_t, NumKinds> first{-1, -1, -1, -1};
  /// The least finite value, and the largest finite magnitudes of both.
  double least = 0, largest = 0, largestOfReference = 0;
  /// The largest magnitude of the reference's that became 0.
  double largestVanished = 0;
};
Mishaps mishapsOf(const ArrayView &got, const ArrayView &reference,
                  std::optional<double> maskFloor = std::nullopt);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_METRICS_STATISTICS_H
