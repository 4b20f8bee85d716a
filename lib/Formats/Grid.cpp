// Computes the rounding parameters of a format for one operand type.

#include "rp/Formats/Grid.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace llvm;

namespace rp {
namespace {

std::array<FloatLayout, formatOperandRows> operandTypes() {
  return {FloatLayout::ieee(5, 10), FloatLayout::ieee(8, 7),
          FloatLayout::ieee(8, 23), FloatLayout::ieee(11, 52)};
}

/// The carrier's bit pattern for `magnitude`, rounded toward zero.
int64_t patternOf(double magnitude, const FloatLayout &carrier) {
  APFloat value(magnitude);
  bool inexact = false;
  if (carrier.width() == 32)
    value.convert(APFloat::IEEEsingle(), APFloat::rmTowardZero, &inexact);
  return value.bitcastToAPInt().getSExtValue();
}

} // namespace

double truncateTo(const FloatLayout &type, double magnitude) {
  magnitude = std::min(magnitude, type.largest());
  if (magnitude == 0)
    return 0;
  int unit =
      std::max(std::ilogb(magnitude), type.minExponent()) - type.mantissaBits;
  return std::ldexp(std::floor(std::ldexp(magnitude, -unit)), unit);
}

double largestInBoth(const Format &format, const FloatLayout &type) {
  double largest = truncateTo(type, format.largest());
  return format.isFloat() ? truncateTo(format.layout, largest) : largest;
}

FloatLayout carrierOf(const FloatLayout &type) {
  return type.width() == 64 ? type : FloatLayout::ieee(8, 23);
}

Grid Grid::resolve(const Format &format, const FloatLayout &type) {
  FloatLayout carrier = carrierOf(type);
  FloatLayout layout = format.layout;
  bool subnormals = format.hasSubnormals();
  // reduce_precision rounds the operand's own bit pattern, so with enough
  // exponent bits it has the range and the subnormals of the operand's type.
  if (format.generic && !format.rebiased &&
      layout.exponentBits >= type.exponentBits) {
    if (layout.exponentBits == type.exponentBits)
      subnormals = format.subnormals.value_or(true);
    else
      subnormals = true;
    layout = FloatLayout::ieee(type.exponentBits, layout.mantissaBits);
  }

  int carrierBits = carrier.mantissaBits;
  int keptBits = std::min(layout.mantissaBits, carrierBits);
  int quantum = layout.minExponent() - layout.mantissaBits;
  // The exponent at which values with `keptBits` of mantissa are spaced by the
  // quantum, which is the spacing of the subnormals.
  int normalFrom = subnormals ? quantum + keptBits : layout.minExponent();
  auto power = [&](int exponent) {
    return patternOf(std::ldexp(1.0, exponent), carrier);
  };
  int64_t infinity = patternOf(INFINITY, carrier);
  bool deep = normalFrom < carrier.minExponent();

  Grid grid{};
  auto &f = grid.fields;
  f[Dropped] = carrierBits - keptBits;
  f[Mode] = static_cast<int64_t>(format.mode);
  // Integers are scaled to a count of their unit. Only rounding to odd scales
  // further down, by halving that count.
  bool scalesDown = format.integers ? format.mode == RoundingMode::Odd
                                    : format.mode != RoundingMode::NearestEven;
  f[Unscalable] = quantum < carrier.minExponent() ||
                  (scalesDown && (keptBits == 0 || quantum >= 0));
  if (deep)
    f[TinyBelow] = power(carrier.minExponent());
  else if (subnormals && normalFrom > carrier.minExponent())
    f[TinyBelow] = power(normalFrom);
  f[QuantumExponent] = subnormals ? quantum + carrierBits + carrier.bias : 0;
  f[FlushBelow] = subnormals ? 0 : power(normalFrom);
  f[Largest] = patternOf(truncateTo(layout, truncateTo(type, layout.largest())),
                         carrier);
  if (f[Largest] < f[FlushBelow])
    f[Largest] = 0;
  if (format.saturate || layout.specials == Specials::None)
    f[Overflow] = f[Largest];
  else if (layout.specials == Specials::IEEE)
    f[Overflow] = infinity;
  else
    f[Overflow] = infinity | int64_t{1} << (carrierBits - 1);
  f[SignedZero] = layout.specials != Specials::NanNegativeZero;
  return grid;
}

bool isPlainFormat(const Format &format) {
  return format.fitsOperand() &&
         all_of(operandTypes(), [&](const FloatLayout &type) {
           return type.width() < 32 ||
                  Grid::arePlain<int64_t>(Grid::resolve(format, type).fields,
                                          patternOf(INFINITY, type));
         });
}

std::vector<int64_t> encodeFormatOperand(const Format &format) {
  std::vector<int64_t> table;
  for (const FloatLayout &type : operandTypes())
    append_range(table, Grid::resolve(format, type).fields);
  return table;
}

FloatLayout operandLayoutFor(const FloatLayout &type) {
  if (type.holdsPowersOfTwo())
    return operandTypes()[1];
  return type.width() < 16 ? operandTypes().front() : type;
}

int64_t formatOperandRow(const FloatLayout &type) {
  auto types = operandTypes();
  return find(types, operandLayoutFor(type)) - types.begin();
}

} // namespace rp
