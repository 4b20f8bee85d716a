// A contraction of scaled operands, whose scales are applied to its sums.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H
#define RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

struct ScaledOperand {
  Value elements;
  /// The scale of each element, in f32; or null.
  Value scales = nullptr;
  /// How many elements share a scale along each dimension.
  Dims extents = {};
};

/// Whether scales with these extents are constant over runs of the summed
/// terms, and so can be applied to the sums.
bool canScaleSums(OpOperand &use, ArrayRef<int64_t> extents);

/// Builds, before the contraction `op`, its result in f32:
///
///   for each block of terms that share both scales:
///     total += sum(lhs elements * rhs elements) * (lhs scale * rhs scale)
///
/// `finish` is given each plain contraction of elements, and returns its sum.
Value buildScaledContraction(Operation *op, ScaledOperand lhs,
                             ScaledOperand rhs,
                             function_ref<Value(Operation *)> finish);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H
