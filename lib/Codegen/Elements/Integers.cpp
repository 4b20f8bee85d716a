// Integer arithmetic that never traps.

#include "Functions.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace rp {
namespace {

/// `y`, or 1 where a division by it would trap. Dividing the most negative
/// value by 1 gives what dividing it by -1 should.
Num safeDivisor(Num x, Num y, bool isSigned) {
  Num traps = y == 0;
  if (isSigned)
    traps = traps | ((y == -1) &
                     (x == APInt::getSignedMinValue(x.width()).getSExtValue()));
  return select(traps, y.like(1), y);
}

/// CPUs cannot divide vectors of integers. The quotient of two 32-bit integers
/// in f64 is too accurate to be rounded across a whole number. LLVM has a
/// faster way for a constant divisor.
bool dividesInFloats(Num x, Num y) {
  return x.width() <= 32 && commonLanes({x, y}) >= 4 &&
         !matchPattern(y.value(), m_Constant());
}

Num quotientInFloats(Num x, Num y, bool isSigned) {
  Emitter &b = x.emitter();
  auto widen = [&](Num z) {
    return isSigned ? z.cast<arith::SIToFPOp>(b.getF64Type())
                    : z.cast<arith::UIToFPOp>(b.getF64Type());
  };
  Num quotient = widen(x) / widen(y);
  return isSigned ? quotient.cast<arith::FPToSIOp>(x.elementType())
                  : quotient.cast<arith::FPToUIOp>(x.elementType());
}

Num atMost(Num amount, unsigned most) {
  return apply<arith::MinUIOp>(amount, amount.like(int64_t{most}));
}

/// Splits a shift amount in two, so that the shifts together can clear every
/// bit. With a select on the amount instead, LLVM 22 would test only its low 32
/// bits on a GPU.
std::pair<Num, Num> inTwoSteps(Num amount) {
  Num whole = atMost(amount, amount.width()), half = whole >> 1;
  return {half, whole - half};
}

} // namespace

Num unsignedLess(Num lhs, Num rhs) {
  return compare(arith::CmpIPredicate::ult, lhs, rhs);
}

Num integerQuotient(Num x, Num y, bool isSigned) {
  Num divisor = safeDivisor(x, y, isSigned);
  return select(y == 0, x.like(-1),
                dividesInFloats(x, y) ? quotientInFloats(x, divisor, isSigned)
                : isSigned            ? apply<arith::DivSIOp>(x, divisor)
                                      : x / divisor);
}

Num integerRemainder(Num x, Num y, bool isSigned) {
  Num divisor = safeDivisor(x, y, isSigned);
  return select(y == 0, x,
                dividesInFloats(x, y)
                    ? x - quotientInFloats(x, divisor, isSigned) * divisor
                : isSigned ? apply<arith::RemSIOp>(x, divisor)
                           : x % divisor);
}

Num integerPower(Num base, Num exponent, bool isSigned) {
  Emitter &b = base.emitter();
  int64_t lanes = commonLanes({base, exponent});
  Nums state{base.like(1).splat(lanes), base.splat(lanes),
             exponent.splat(lanes)};
  Num power = b.loop(b.integer(0), b.integer(base.width()), state,
                     [](Num, ArrayRef<Num> s) {
                       return Nums{select((s[2] & 1) == 1, s[0] * s[1], s[0]),
                                   s[1] * s[1], s[2] >> 1};
                     })[0];
  // Only 1 and -1 have integer reciprocals.
  return isSigned ? select((exponent < 0) & (base != 1) & (base != -1),
                           base.like(0), power)
                  : power;
}

Num highHalf(Num x, Num y, bool isSigned) {
  Emitter &b = x.emitter();
  int64_t lanes = commonLanes({x, y});
  Value left = x.splat(lanes).value(), right = y.splat(lanes).value();
  return b.wrap(isSigned
                    ? arith::MulSIExtendedOp::create(b, left, right).getHigh()
                    : arith::MulUIExtendedOp::create(b, left, right).getHigh());
}

Num shiftLeft(Num x, Num amount) {
  auto [first, second] = inTwoSteps(amount);
  return (x << first) << second;
}

Num shiftRight(Num x, Num amount, bool repeatsSign) {
  if (repeatsSign)
    return apply<arith::ShRSIOp>(x, atMost(amount, x.width() - 1));
  auto [first, second] = inTwoSteps(amount);
  return (x >> first) >> second;
}

} // namespace rp
