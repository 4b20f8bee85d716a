// Comparisons of elements, and the larger or smaller of two.

#include "Functions.h"

using namespace mlir;

namespace rp {
Element extremum(bool isMaximum, const Element &lhs, const Element &rhs,
                 Type type) {
  Num x = lhs.value, y = rhs.value;
  if (isComplex(type))
    return select(emitCompare(isMaximum ? Direction::GT : Direction::LT, false,
                              lhs, rhs, type) |
                      isNan(x),
                  lhs, rhs);
  if (isFloat(type))
    return isMaximum ? apply<arith::MaximumFOp>(x, y)
                     : apply<arith::MinimumFOp>(x, y);
  if (isSigned(type))
    return isMaximum ? max(x, y) : min(x, y);
  return isMaximum ? apply<arith::MaxUIOp>(x, y) : apply<arith::MinUIOp>(x, y);
}

Num emitCompare(Direction direction, bool totalOrder, const Element &lhs,
                const Element &rhs, Type type) {
  if (auto complex = dyn_cast<ComplexType>(type)) {
    auto onParts = [&](Num x, Num y) {
      return emitCompare(direction, false, x, y, complex.getElementType());
    };
    Num imaginary = onParts(lhs.imaginary, rhs.imaginary),
        real = onParts(lhs.value, rhs.value);
    return select(lhs.value == rhs.value, imaginary, real);
  }
  // As signed integers, negative floats order backward and unsigned integers
  // wrap at their top bit.
  auto ordered = [&](Num x) {
    int64_t top = APInt::getSignedMinValue(x.width()).getSExtValue();
    if (!x.isFloat())
      return isSigned(type) ? x : x ^ top;
    return totalOrder ? select(x.bits() < 0, x.bits() ^ ~top, x.bits()) : x;
  };
  Num x = ordered(lhs.value), y = ordered(rhs.value);
  switch (direction) {
  case Direction::EQ:
    return x == y;
  case Direction::NE:
    return x != y;
  case Direction::GE:
    return x >= y;
  case Direction::GT:
    return x > y;
  case Direction::LE:
    return x <= y;
  case Direction::LT:
    return x < y;
  }
  llvm_unreachable("every direction is handled");
}

} // namespace rp
