// Roundings of an op's exact result, which avoid double rounding.

#ifndef RP_SITES_ROUNDONCE_H
#define RP_SITES_ROUNDONCE_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// Rounds `x`. If `x` is the result of a `+`, `-`, `*`, `/`, `sqrt` or `fma`,
/// this rounds that op's exact result. It builds a plain `b.round` if the bits
/// would be the same.
Value roundOnce(TensorBuilder &b, Value x, const Format &format);

/// If the operand comes from one of those ops, makes the newly built `op` round
/// the exact result instead.
void makeExact(RoundOp op);
/// Undoes `makeExact`, so that `op` rounds just its operand.
void makePlain(RoundOp op);

} // namespace rp

#endif // RP_SITES_ROUNDONCE_H
