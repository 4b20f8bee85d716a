// A histogram of a site's values, whose size does not grow with their number.

#ifndef RP_LIB_STUDY_CALIBRATE_HISTOGRAM_H
#define RP_LIB_STUDY_CALIBRATE_HISTOGRAM_H

#include "rp/Arrays/Array.h"

namespace rp {

/// Each binade of f32 has 256 bins, so a value is known to within 0.4%.
class Histogram {
public:
  struct Bin {
    double low, high;
    int64_t count;
  };

  /// Takes f32 or f64 values, and leaves out those that are not finite.
  void add(const ArrayView &values);
  /// The bins that are not empty, in ascending order.
  std::vector<Bin> bins(bool ofMagnitudes) const;
  /// The value below which this share of the values or magnitudes lies.
  double quantile(double share, bool ofMagnitudes) const;

  /// The exact extremes, extended to include 0.
  double least = 0, greatest = 0;

private:
  static constexpr int binBits = 8, droppedBits = 23 - binBits;

  template <typename Real>
  void addAll(ArrayRef<Real> values);

  /// A page for each sign and exponent that occurs.
  std::array<std::vector<int64_t>, 512> pages;
};

} // namespace rp

#endif // RP_LIB_STUDY_CALIBRATE_HISTOGRAM_H
