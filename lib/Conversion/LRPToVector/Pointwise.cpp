#include "Pointwise.h"

#include "Emit/Rounding.h"

namespace rp {
namespace {

using arith::CmpIPredicate;

Num unsignedLess(Num lhs, Num rhs) {
  return compare(CmpIPredicate::ult, lhs, rhs);
}

Num emitQuotient(Num x, Num y, bool isSigned, bool remainder) {
  Num byZero = y == 0;
  // Dividing the most negative value by 1 gives what dividing it by -1 should.
  Num traps = byZero;
  if (isSigned)
    traps = traps | ((y == -1) &
                     (x == APInt::getSignedMinValue(x.width()).getSExtValue()));
  y = select(traps, y.like(1), y);
  if (remainder)
    return select(byZero, x, isSigned ? apply<arith::RemSIOp>(x, y) : x % y);
  return select(byZero, x.like(-1),
                isSigned ? apply<arith::DivSIOp>(x, y) : x / y);
}

Num emitIntegerPower(Num base, Num exponent, bool isSigned) {
  Emitter &b = base.emitter();
  int64_t lanes = commonLanes({base, exponent});
  Nums state{base.like(1).splat(lanes), base.splat(lanes),
             exponent.splat(lanes)};
  Num power = b.loop(b.integer(0), b.integer(base.width()), state,
                     [](Num, ArrayRef<Num> s) {
                       return Nums{select((s[2] & 1) == 1, s[0] * s[1], s[0]),
                                   s[1] * s[1], s[2] >> 1};
                     })[0];
  // Only 1 and -1 have whole reciprocals.
  return isSigned ? select((exponent < 0) & (base != 1) & (base != -1),
                           base.like(0), power)
                  : power;
}

template <typename Multiply>
Num highHalf(Num x, Num y) {
  int64_t lanes = commonLanes({x, y});
  Value left = x.splat(lanes).value();
  return x.emitter().wrap(
      Multiply::create(x.emitter(), left, y.splat(lanes).value()).getHigh());
}

Num emitInteger(Operation *op, Num x, Num y, Type type) {
  bool sign = isSigned(type);
  auto inRange = [&] {
    return unsignedLess(y, y.like(static_cast<int>(y.width())));
  };
  auto amount = [&] {
    return select(inRange(), y, y.like(static_cast<int>(y.width()) - 1));
  };
  if (isa<AddOp>(op))
    return isBool(type) ? x | y : x + y;
  if (isa<SubtractOp>(op))
    return x - y;
  if (isa<MultiplyOp, SquareOp>(op))
    return x * (y ? y : x);
  if (isa<MulhiOp>(op))
    return sign ? highHalf<arith::MulSIExtendedOp>(x, y)
                : highHalf<arith::MulUIExtendedOp>(x, y);
  if (isa<DivideOp, RemainderOp>(op))
    return emitQuotient(x, y, sign, isa<RemainderOp>(op));
  if (isa<PowerOp>(op))
    return emitIntegerPower(x, y, sign);
  if (isa<AndOp>(op))
    return x & y;
  if (isa<OrOp>(op))
    return x | y;
  if (isa<XorOp>(op))
    return x ^ y;
  if (isa<NotOp>(op))
    return ~x;
  if (isa<NegateOp>(op))
    return -x;
  if (isa<AbsOp>(op))
    return sign ? max(x, -x) : x;
  if (isa<SignOp>(op))
    return sign ? clamp(x, -1, 1) : (x != 0).resize(x.width());
  if (isa<ShiftLeftOp>(op))
    return select(inRange(), x << amount(), x.like(0));
  if (isa<ShiftRightLogicalOp>(op))
    return select(inRange(), x >> amount(), x.like(0));
  if (isa<ShiftRightArithmeticOp>(op))
    return apply<arith::ShRSIOp>(x, amount());
  return isa<ClzOp>(op) ? apply<math::CountLeadingZerosOp>(x)
                        : apply<math::CtPopOp>(x);
}

Num emitNextAfter(const Element &from, const Element &toward, Type type) {
  Num x = from.value, y = toward.value, bits = toBits(from, type);
  Num signBit = bits.like(1) << (static_cast<int>(bits.width()) - 1);
  Num stepped = select((x < y) == (x > 0), bits + 1, bits - 1);
  Num fromZero = select(y < 0, signBit | 1, bits.like(1));
  // Where negative zero's pattern is the NaN, the smallest values step to zero.
  if (layoutOf(type).specials == Specials::NanNegativeZero)
    stepped = select(bits - 1 == signBit, select(x < y, bits.like(0), stepped),
                     stepped);
  Num next = fromBits(select(x == 0, fromZero, stepped), type).value;
  return select(isNan(x) | isNan(y), x + y, select(x == y, y, next));
}

/// a * b + c of floats narrower than f32, rounded to odd in f64, so that the
/// rounding to their type is that of the exact result.
Num emitNarrowFma(Num a, Num b, Num c) {
  Num wide = toFloat(a, 64), product = wide * toFloat(b, 64),
      addend = toFloat(c, 64);
  // Knuth's two-sum gives what the addition lost.
  Num sum = product + addend, added = sum - product;
  Num kept = product - (sum - added), lost = kept + (addend - added);
  Num isInexact = abs(lost) > 0, isTooLarge = (lost.bits() ^ sum.bits()) < 0;
  return select(isInexact, ((sum.bits() - isTooLarge.resize(64)) | 1).asFloat(),
                sum);
}

/// The exact result, or one close enough to round to `type`.
Num emitFloat(Operation *op, ArrayRef<Element> operands, Type type) {
  Num x = operands[0].value,
      y = operands.size() > 1 ? operands[1].value : Num();
  if (isa<AddOp>(op))
    return x + y;
  if (isa<SubtractOp>(op))
    return x - y;
  if (isa<MultiplyOp, SquareOp>(op))
    return x * (y ? y : x);
  if (isa<FmaOp>(op))
    return bitsOf(type) < 32 ? emitNarrowFma(x, y, operands[2].value)
                             : fma(x, y, operands[2].value);
  if (isa<DivideOp>(op))
    return x / y;
  if (isa<SqrtOp>(op))
    return sqrt(x);
  if (isa<RsqrtOp>(op))
    return 1 / sqrt(x);
  if (isa<FloorOp>(op))
    return apply<math::FloorOp>(x);
  if (isa<CeilOp>(op))
    return apply<math::CeilOp>(x);
  if (isa<RoundAwayOp>(op))
    return apply<math::RoundOp>(x);
  if (isa<RoundEvenOp>(op))
    return apply<math::RoundEvenOp>(x);
  if (isa<SignOp>(op))
    return select(abs(x) > 0, copySign(x.like(1), x), x);
  if (isa<NextAfterOp>(op))
    return emitNextAfter(operands[0], operands[1], type);
  return emitTranscendental(op, x, y);
}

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

Element emitPointwise(Operation *op, ArrayRef<Element> operands) {
  Type type = elementOf(op->getOperands().back()),
       result = elementOf(op->getResult(0));
  const Element &x = operands[0];
  if (isa<CopyOp>(op))
    return x;
  if (isa<ConvertOp>(op))
    return convert(x, type, result);
  if (isa<BitcastConvertOp>(op))
    return type == result ? x : fromBits(toBits(x, type), result);
  if (isa<SelectOp>(op))
    return select(x.value, operands[1], operands[2]);
  if (isa<MaximumOp, MinimumOp>(op))
    return extremum(isa<MaximumOp>(op), x, operands[1], type);
  if (isa<ClampOp>(op))
    return extremum(false, extremum(true, operands[1], x, type), operands[2],
                    type);
  if (auto comparison = dyn_cast<CompareOp>(op))
    return emitCompare(comparison.getComparisonDirection(),
                       comparison.getCompareType() == Ordering::TOTALORDER, x,
                       operands[1], type);
  if (isa<ComplexOp>(op))
    return {x.value, operands[1].value};
  if (isa<RealOp>(op))
    return x.value;
  if (isa<ImagOp>(op))
    return x.imaginary ? x.imaginary : x.value.like(0);

  if (isComplex(type))
    return emitComplex(op, operands);
  if (!isFloat(type))
    return emitInteger(op, x.value,
                       operands.size() > 1 ? operands[1].value : Num(), type);
  if (auto rounding = dyn_cast<ReducePrecisionOp>(op))
    return emitRounding(x.value, cast<FloatType>(type),
                        rounding.getRoundingFormat());
  if (isa<IsFiniteOp>(op))
    return isFinite(x.value);
  if (isa<AbsOp>(op))
    return abs(x.value);
  if (isa<NegateOp>(op) && layoutOf(type).holdsPowersOfTwo())
    return x.value.like(double{NAN});
  if (isa<NegateOp>(op))
    return layoutOf(type).specials == Specials::NanNegativeZero ? 0 - x.value
                                                                : -x.value;
  return emitConversion(emitFloat(op, operands, type), cast<FloatType>(type));
}

} // namespace rp
