// A rounding with a scale, in plain ops.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_SCALEDROUNDING_H
#define RP_LIB_TRANSFORMS_NUMERICS_SCALEDROUNDING_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// The rounded values are their products. Both are in f32, or f64 for f64.
struct ScaledValues {
  Value elements, scales;
};

/// Builds, before `op`, what it would give for the operand `x`, which must have
/// elements. Along each dimension, `extents` values share a scale.
ScaledValues buildScaledRounding(RoundOp op, Value x,
                                 ArrayRef<int64_t> extents);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_SCALEDROUNDING_H
