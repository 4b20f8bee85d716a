// What an elementwise op does to scalars and vectors.

#ifndef RP_CODEGEN_ELEMENTS_POINTWISE_H
#define RP_CODEGEN_ELEMENTS_POINTWISE_H

#include "rp/Codegen/Elements/Element.h"
#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Whether `emitPointwise` knows the op, on its type of element.
bool hasElementRule(Operation *op);

/// Maps a pointwise op other than `rp.round` to arith and math, for scalars and
/// vectors alike.
Element emitPointwise(Operation *op, ArrayRef<Element> operands);

/// Whether SLEEF computes this op of arith or math.
bool isSleefs(Operation *op);
/// Whether `emitPointwise` makes such an op of this one.
bool needsSleef(Operation *op);

/// What `rp.convert` does.
Element convert(const Element &x, Type from, Type to);

Num emitCompare(Direction direction, bool totalOrder, const Element &lhs,
                const Element &rhs, Type type);

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_POINTWISE_H
