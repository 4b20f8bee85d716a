// Expands a contraction of codes into a plain one for each block of its sum.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H
#define RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H

#include "rp/Dialect/RP/Quantization.h"

namespace rp {

/// Builds, before the contraction `op`, its result in f32 or f64:
///
///   for each block of terms that share both scales:
///     total += sum(lhs codes * rhs codes) * (lhs scale * rhs scale)
///
/// An operand may have no scales. Integer codes are summed exactly. Otherwise
/// `finish` is given each plain contraction of codes, and returns its sum.
/// The blocks are cut into `parts` runs, whose totals are added in order.
Value buildScaledContraction(Operation *op, const Quantized &lhs,
                             const Quantized &rhs,
                             function_ref<Value(Operation *)> finish = nullptr,
                             int64_t parts = 1);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H
