// Rounds a matrix to a scaled format, with scales that a fit has chosen.

#ifndef RP_LIB_STUDY_FIT_WEIGHTGRID_H
#define RP_LIB_STUDY_FIT_WEIGHTGRID_H

#include "Routines.h"

namespace rp {

/// Builds the ops for an f32 matrix that has a row for each output.
class WeightGrid {
public:
  WeightGrid(const Format &format, ArrayRef<int64_t> shape);

  /// An element for each group. Without zero points, `zeros` holds 0.
  struct Scales {
    Tensor scales, zeros;
  };
  /// The scales by the format's own rule. `amax` has one element, which stands
  /// for the largest magnitude of the whole matrix.
  Scales ownScales(const Tensor &matrix, const Tensor &amax) const;
  /// Among the scales that the rule gives for narrower or wider ranges, finds
  /// those with the least squared error. `importance` weighs each column.
  Scales bestScales(const Tensor &matrix, const Tensor &amax,
                    const Tensor &importance) const;

  /// Repeats an element for each group over the matrix, or over its rows.
  Tensor spread(const Tensor &each) const;
  Tensor spreadOverRows(const Tensor &each) const;
  Scales spread(const Scales &each) const {
    return {spread(each.scales), spread(each.zeros)};
  }
  /// These take a scale for each element.
  Tensor codesOf(const Tensor &values, const Scales &spread) const;
  Tensor valuesOf(const Tensor &codes, const Scales &spread) const;
  Tensor round(const Tensor &values, const Scales &spread) const {
    return valuesOf(codesOf(values, spread), spread);
  }

  Format format;
  /// The matrix's sizes, the sizes of a group, and the numbers of groups.
  Dims shape, extents, counts;

private:
  /// Gives the matrix the shape [counts[0], extents[0], counts[1], extents[1]].
  Tensor cut(const Tensor &matrix) const;
  Tensor extremesOf(const Tensor &matrix) const;
  Scales scalesFor(const Tensor &extremes, const Tensor &amax) const;
};

/// The largest magnitude, with the shape [1, 1].
Tensor largestOf(const Tensor &matrix);

} // namespace rp

#endif // RP_LIB_STUDY_FIT_WEIGHTGRID_H
