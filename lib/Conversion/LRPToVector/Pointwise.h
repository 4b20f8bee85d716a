#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_POINTWISE_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_POINTWISE_H

#include "Dialect/RP/RPOps.h"
#include "Element.h"

namespace rp {

/// Maps a pointwise op other than `rp.round` to arith and math, for scalars and
/// vectors alike.
Element emitPointwise(Operation *op, ArrayRef<Element> operands);

/// What `rp.convert` does.
Element convert(const Element &x, Type from, Type to);

Num emitCompare(Direction direction, bool totalOrder, const Element &lhs,
                const Element &rhs, Type type);

/// The ops that `emitPointwise` leaves to other files.
Num emitTranscendental(Operation *op, Num x, Num y);
Element emitComplex(Operation *op, ArrayRef<Element> operands);
/// The product of complex numbers, in their own precision.
Element multiplyComplex(const Element &lhs, const Element &rhs);

/// Functions of f32 or f64 over their whole range.
Num exp(Num x);
Num log(Num x);
Num log1p(Num x);
Num sinh(Num x);
Num cosh(Num x);
Num asinh(Num x);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_POINTWISE_H
