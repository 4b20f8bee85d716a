// What an elementwise op does to scalars and vectors.

#ifndef RP_CODEGEN_ELEMENTS_POINTWISE_H
#define RP_CODEGEN_ELEMENTS_POINTWISE_H

#include "rp/Codegen/Elements/Element.h"
#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Whether `emitPointwise` supports the op with its element type.
bool hasElementRule(Operation *op);

/// Maps a pointwise op other than `rp.round` to arith and math, for scalars and
/// vectors alike.
Element emitPointwise(Operation *op, ArrayRef<Element> operands);

/// Whether this arith or math op is lowered to a call of SLEEF.
bool isSleefs(Operation *op);
/// Whether `emitPointwise` emits any op for `op` that is lowered to SLEEF.
bool needsSleef(Operation *op);

/// Implements `rp.convert`.
Element convert(const Element &x, Type from, Type to);

Num emitCompare(Direction direction, bool totalOrder, const Element &lhs,
                const Element &rhs, Type type);

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_POINTWISE_H
