// Conversions between element types.

#include "Functions.h"

#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp {
namespace {

Num integerToFloat(Num x, bool isSigned, FloatType to) {
  Emitter &b = x.emitter();
  bool isNarrow = to.getWidth() < 32;
  // On the way to a narrower type, the first step must be exact or rounded to
  // odd. Bit 11 is the lowest that f64 keeps of a 64-bit integer.
  if (isNarrow && x.width() == 64) {
    constexpr int low = 0x7FF;
    Num fits =
        unsignedLess(isSigned ? max(x, -x) : x, x.like(int64_t{1} << 53));
    x = select(fits, x, (x | ((x & low) + low)) & ~low);
  }
  Type first = to.isF64() || (isNarrow && x.width() > 16) ? b.getF64Type()
                                                          : b.getF32Type();
  if (x.width() < 32)
    return emitConversion(x.resize(32, isSigned).cast<arith::SIToFPOp>(first),
                          to);
  return emitConversion(isSigned ? x.cast<arith::SIToFPOp>(first)
                                 : x.cast<arith::UIToFPOp>(first),
                        to);
}

Num floatToInteger(Num x, Type to) {
  int width = static_cast<int>(bitsOf(to));
  bool sign = isSigned(to);
  double limit = std::ldexp(1.0, width - sign);
  Num tooLarge = x >= limit;
  Num safe = select(tooLarge | isNan(x), x.like(0),
                    max(x, x.like(sign ? -limit : 0.0)));
  Type wide = x.emitter().getIntegerType(std::max(width, 32));
  Num whole = sign || width < 32 ? safe.cast<arith::FPToSIOp>(wide)
                                 : safe.cast<arith::FPToUIOp>(wide);
  whole = whole.resize(width);
  return select(
      tooLarge,
      whole.like(sign ? APInt::getSignedMaxValue(width).getSExtValue() : -1),
      whole);
}

} // namespace

Element convert(const Element &x, Type from, Type to) {
  if (from == to)
    return x;
  if (auto complex = dyn_cast<ComplexType>(to)) {
    Type part = complex.getElementType();
    if (isComplex(from))
      return x.map([&](Num value) { return toFloat(value, bitsOf(part)); });
    Num real = convert(x, from, part).value;
    return {real, real.like(0)};
  }
  if (auto complex = dyn_cast<ComplexType>(from))
    return convert(x.value, complex.getElementType(), to);
  if (isBool(to))
    return x.value != 0;
  if (auto real = dyn_cast<FloatType>(to))
    return isFloat(from) ? emitConversion(x.value, real)
                         : integerToFloat(x.value, isSigned(from), real);
  return isFloat(from) ? floatToInteger(x.value, to)
                       : x.value.resize(bitsOf(to), isSigned(from));
}

} // namespace rp
