// Roundings that see the exact result of the op before them.

#ifndef RP_SITES_ROUNDONCE_H
#define RP_SITES_ROUNDONCE_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// Rounds `x`, or the exact result of the op that gives it if that is a `+`,
/// `-`, `*`, `/`, `sqrt` or `fma`. It is `b.round` where that has the same
/// bits.
Value roundOnce(TensorBuilder &b, Value x, const Format &format);

/// Makes a new rounding of such an op's result one of its exact result.
void makeExact(RoundOp op);
/// Makes a rounding one of its operand alone.
void makePlain(RoundOp op);

} // namespace rp

#endif // RP_SITES_ROUNDONCE_H
