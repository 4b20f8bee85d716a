// Expands a rounding with a scale into plain ops.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_SCALEDROUNDING_H
#define RP_LIB_TRANSFORMS_NUMERICS_SCALEDROUNDING_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// The rounded values are `elements * scales`. Both are f32, or f64 if the
/// operand is f64.
struct ScaledValues {
  Value elements, scales;
};

/// Builds, before `op`, its rounding of the operand `x`, which must not be
/// empty. Along each dimension, `extents` values share a scale.
ScaledValues buildScaledRounding(RoundOp op, Value x,
                                 ArrayRef<int64_t> extents);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_SCALEDROUNDING_H
