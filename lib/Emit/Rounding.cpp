// Emits code that rounds. All rounding in rp starts in this file.

#include "rp/Emit/Rounding.h"

#include "Rounder.h"

using namespace mlir;

namespace rp {
namespace {

/// Rounds to an integer format. `min` and `max` propagate NaN here. A negative
/// zero becomes zero, since integers have none.
Num roundToIntegers(Num x, const FloatLayout &type, const Format &format,
                    RandomBits random) {
  x = min(x.like(truncateTo(type, format.largest())),
          max(x.like(0 - truncateTo(type, -format.lowest())), x));
  double unit = format.smallest();
  if (format.mode == RoundingMode::NearestEven) {
    x = apply<math::RoundEvenOp>(x * (1 / unit)) * unit;
  } else {
    Nums grid = constantGrid(x.emitter(), format, carrierOf(type));
    x = Rounder(x, grid, random).emitInUnits(unit);
  }
  return select(x == 0, x.like(0), x);
}

/// The nearest value of f8E8M0FNU; a tie goes up. Zeros, negative values and
/// overflow give NaN.
Num roundToPowerOfTwo(Num x) {
  int64_t unit = int64_t{1} << layoutOf(x.elementType()).mantissaBits;
  Num nearest = ((x.bits() + unit / 2) & -unit).asFloat();
  return select((x > 0) & (x < 0x1.8p127),
                select(x < 0x1.8p-127, x.like(0x1p-127), nearest),
                x.like(double{NAN}));
}

/// The finalizer of SplitMix64.
Num mix64(Num x) {
  x = (x ^ (x >> 30)) * static_cast<int64_t>(0xBF58476D1CE4E5B9);
  x = (x ^ (x >> 27)) * static_cast<int64_t>(0x94D049BB133111EB);
  return x ^ (x >> 31);
}

} // namespace

Nums constantGrid(Emitter &b, const Format &format, const FloatLayout &type) {
  Nums grid;
  for (int64_t field : Grid::resolve(format, type).fields)
    grid.push_back(b.integer(field));
  return grid;
}

FloatLayout layoutOf(Type type) {
  return Format::ofType(cast<FloatType>(type).getFloatSemantics()).layout;
}

Num emitRounding(Num x, FloatType type, ArrayRef<Num> grid, RandomBits random,
                 function_ref<Num()> otherFormats) {
  Num rounded = Rounder(x, grid, random).emit(otherFormats);
  // Types under 16 bits may lack the infinity or NaN that overflow produces.
  return type.getWidth() < 16
             ? select(isNan(x), x, emitConversion(rounded, type))
             : rounded;
}

Num emitPlainRounding(Num x, ArrayRef<Num> grid) {
  return Rounder(x, grid, nullptr).emitPlain();
}

Num emitRounding(Num x, FloatType type, const Format &format,
                 RandomBits random) {
  FloatLayout operand = operandLayoutFor(layoutOf(type));
  if (!format.isStochastic())
    random = nullptr;
  if (format.isFloat())
    return emitRounding(x, type, constantGrid(x.emitter(), format, operand),
                        random);
  Num rounded = format.integers
                    ? roundToIntegers(x, operand, format, random)
                    : emitTableRounding(x, format.table, format.mode, random);
  bool isInType = type.getWidth() >= (format.integers ? 16 : 32);
  return isInType ? rounded
                  : select(isNan(x), x, emitConversion(rounded, type));
}

Num emitChance(Num noise, Num like) {
  int unused = static_cast<int>(like.width()) -
               layoutOf(like.elementType()).mantissaBits;
  return ((noise >> unused) | like.like(1).bits()).asFloat() - 1;
}

Num emitConversion(Num x, FloatType type) {
  if (type.getWidth() >= 32)
    return toFloat(x, type.getWidth());
  if (layoutOf(type).holdsPowersOfTwo())
    return toFloat(roundToPowerOfTwo(x), 32);
  // A value that has been rounded to a narrower type is exact in f32.
  Format format = Format::ofType(type.getFloatSemantics());
  Num rounded =
      toFloat(emitRounding(x, cast<FloatType>(x.elementType()), format), 32);
  // A NaN becomes what the type can encode: a quiet NaN or, if the type has no
  // NaN, a zero as in ml_dtypes.
  Num bits = rounded.bits();
  Num nan =
      format.layout.specials == Specials::None
          ? ~bits & INT32_MIN
          : (bits | (1 << 22)) & (-1 << (23 - format.layout.mantissaBits));
  return select(isNan(rounded), nan.asFloat(), rounded);
}

Num emitRandomBits(ArrayRef<Num> keys, Num element) {
  Num key = keys.front().like(0);
  for (Num part : keys)
    key = mix64(key + part + static_cast<int64_t>(0x9E3779B97F4A7C15));
  // Wellons' lowbias32 hash, with half of the key entering each of its rounds.
  // The hash's last shift is omitted: it only improves the low bits, which
  // matter least here.
  Num x = element.resize(32) + key.resize(32);
  x = (x ^ (x >> 16)) * 0x7FEB352D;
  return (x ^ (x >> 15) ^ (key >> 32).resize(32)) * int64_t{0x846CA68B};
}

DenseElementsAttr foldRounding(DenseElementsAttr values, const Format &format) {
  auto type = cast<FloatType>(values.getElementType());
  FloatLayout layout = layoutOf(type);
  SmallVector<APInt> patterns;
  for (const APFloat &value : values.getValues<APFloat>()) {
    patterns.push_back(value.bitcastToAPInt());
    if (values.isSplat())
      break;
  }

  // Repeat a value, since the emitter needs at least two lanes in a vector.
  size_t count = patterns.size();
  patterns.push_back(patterns.back());

  Block scratch;
  Emitter b(UnknownLoc::get(type.getContext()), scratch);
  Num bits = b.constant(DenseElementsAttr::get(
      VectorType::get(std::ssize(patterns), b.getIntegerType(layout.width())),
      patterns));
  Num rounded = emitRounding(decodeFloat(bits, layout), type, format);
  DenseIntElementsAttr folded;
  if (!matchPattern(encodeFloat(rounded, layout).value(), m_Constant(&folded)))
    return {};
  SmallVector<APFloat> results;
  for (const APInt &pattern : folded)
    results.emplace_back(type.getFloatSemantics(), pattern);
  return DenseElementsAttr::get(values.getType(),
                                ArrayRef(results).take_front(count));
}

} // namespace rp
