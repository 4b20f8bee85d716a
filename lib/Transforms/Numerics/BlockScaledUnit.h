// Dots of MX or NVFP4 on a tensor core that applies the scales itself.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_BLOCKSCALEDUNIT_H
#define RP_LIB_TRANSFORMS_NUMERICS_BLOCKSCALEDUNIT_H

#include "UnitOperands.h"

namespace rp {

/// Builds before `op` its result in f32, as docs/reference/precision.md states
/// it. Returns null if `core` has no such instruction for these operands.
Value buildInBlockScaledUnit(Operation *op, const UnitOperand &lhs,
                             const UnitOperand &rhs, const TensorCore &core);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_BLOCKSCALEDUNIT_H
