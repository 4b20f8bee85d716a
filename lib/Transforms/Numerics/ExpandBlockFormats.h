// Finds which values of a block rounding share a scale, and expands the
// rounding into plain ops.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_EXPANDBLOCKFORMATS_H
#define RP_LIB_TRANSFORMS_NUMERICS_EXPANDBLOCKFORMATS_H

#include "ScaledRounding.h"

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// How many values share a scale along each dimension, for this use of `op`.
Dims extentsFor(RoundOp op, OpOperand &use);

/// Builds the elements and the scales before `op`, and returns the result of
/// `combine` on them. `combine` must be elementwise.
SmallVector<Value> expandScales(
    RoundOp op, ArrayRef<int64_t> extents,
    function_ref<SmallVector<Value>(TensorBuilder &, ScaledValues)> combine);

/// Builds elements times scales, which can replace `op`.
Value expandRounding(RoundOp op, ArrayRef<int64_t> extents);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_EXPANDBLOCKFORMATS_H
