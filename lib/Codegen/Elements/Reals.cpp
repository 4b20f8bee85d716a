// Float arithmetic that depends on the type's encoding.

#include "Functions.h"

#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp {
Num negateFloat(Num x, Type type) {
  FloatLayout layout = layoutOf(type);
  if (layout.holdsPowersOfTwo())
    return x.like(double{NAN});
  return layout.specials == Specials::NanNegativeZero ? 0 - x : -x;
}

Num nextAfter(const Element &from, const Element &toward, Type type) {
  Num x = from.value, y = toward.value, bits = toBits(from, type);
  Num signBit = bits.like(1) << (static_cast<int>(bits.width()) - 1);
  Num stepped = select((x < y) == (x > 0), bits + 1, bits - 1);
  Num fromZero = select(y < 0, signBit | 1, bits.like(1));
  // In types whose NaN has the bit pattern of -0, the smallest negative value
  // steps to +0.
  if (layoutOf(type).specials == Specials::NanNegativeZero)
    stepped = select(bits - 1 == signBit, select(x < y, bits.like(0), stepped),
                     stepped);
  Num next = fromBits(select(x == 0, fromZero, stepped), type).value;
  return emitConversion(
      select(isNan(x) | isNan(y), x + y, select(x == y, y, next)),
      cast<FloatType>(type));
}

Num fusedMultiplyAdd(Num a, Num b, Num c, Type type) {
  if (bitsOf(type) >= 32)
    return fma(a, b, c);
  // The sum is rounded to odd in f64, so that its rounding to the type is that
  // of the exact result.
  Num wide = toFloat(a, 64), product = wide * toFloat(b, 64),
      addend = toFloat(c, 64);
  // Knuth's two-sum gives the rounding error of the addition.
  Num sum = product + addend, added = sum - product;
  Num kept = product - (sum - added), lost = kept + (addend - added);
  Num isInexact = abs(lost) > 0, isTooLarge = (lost.bits() ^ sum.bits()) < 0;
  Num odd = ((sum.bits() - isTooLarge.resize(64)) | 1).asFloat();
  return emitConversion(select(isInexact, odd, sum), cast<FloatType>(type));
}

} // namespace rp
