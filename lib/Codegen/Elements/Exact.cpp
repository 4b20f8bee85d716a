// Rounds the exact result of an op, without double rounding.
//
// The exact result is between two adjacent floats of the carrier type (f32 or
// f64), and every value of a format is such a float. So one of the two rounds
// as the exact result would. For a directed mode it is the one in that
// direction, and for nearest it is the one that is not a tie of the format. For
// stochastic rounding it is chosen at random, and the probabilities of the two
// roundings multiply to the right one.
//
// The op's residual identifies the two floats, and `emitRounding` does the
// rest.

#include "rp/Codegen/Elements/Exact.h"

#include "Functions.h"

using namespace mlir;

namespace rp {
namespace {

/// The rounding error of an op: exact = nearest + value / (divisor * scale).
/// The scale keeps the value from underflowing. The value is NaN if a term is
/// not finite, and an infinity of the opposite sign after an overflow.
struct Residual {
  Num value, divisor, scale;
  /// The part of the error that `value` cannot hold. Only an fma has one.
  Num lost = value.like(0);
};

Num isInMode(ArrayRef<Num> grid, RoundingMode mode) {
  return grid[Grid::Mode] == static_cast<int>(mode);
}

Num roundsToNearest(ArrayRef<Num> grid) {
  Num isEven = isInMode(grid, RoundingMode::NearestEven);
  return isEven | isInMode(grid, RoundingMode::NearestAway);
}

class StandIn {
public:
  StandIn(const ExactResult &exact, ArrayRef<Num> grid)
      : op(exact.op), terms(exact.terms), grid(grid), b(terms[0].emitter()),
        layout(layoutOf(terms[0].elementType())),
        precision(layout.mantissaBits + 1),
        tiny(std::ldexp(1.0, layout.minExponent() + precision + 2)),
        lift(std::ldexp(1.0, 2 * precision + 4)), nearest(computeNearest()),
        bits(nearest.bits()) {}

  /// Returns a carrier float that rounds as the exact result would. `isCoarse`
  /// promises that the target has at least two bits fewer than the carrier,
  /// whatever the grid says.
  Num emit(bool isCoarse, RandomBits random) {
    Num reachesDeeper = grid[Grid::TinyBelow] == int64_t{1}
                                                     << layout.mantissaBits;
    Num hasSpareBits =
        isCoarse ? b.boolean(true) : (grid[Grid::Dropped] > 1) & ~reachesDeeper;
    return b.choose(
        roundsToNearest(grid) & hasSpareBits,
        [&] {
          // Sums of narrow values are ties so often that a branch would not pay
          // off.
          if (isSum() || isCoarse || !nearest.isVector())
            return toOdd();
          return b.choose(
              anyOf(mayBeTie()), [&] { return toOdd(); },
              [&] { return nearest; });
        },
        [&] { return inAnyMode(random); });
  }

private:
  bool isSum() const {
    return op == Arithmetic::add || op == Arithmetic::subtract;
  }
  Num addend() const {
    return op == Arithmetic::subtract ? -terms.back() : terms.back();
  }
  Num field(Grid::Field which) const {
    return grid[which].resize(bits.width());
  }

  Num computeNearest() const {
    switch (op) {
    case Arithmetic::none:
      return terms[0];
    case Arithmetic::add:
      return terms[0] + terms[1];
    case Arithmetic::subtract:
      return terms[0] - terms[1];
    case Arithmetic::multiply:
      return terms[0] * terms[1];
    case Arithmetic::divide:
      return terms[0] / terms[1];
    case Arithmetic::sqrt:
      return sqrt(terms[0]);
    case Arithmetic::fma:
      return fma(terms[0], terms[1], terms[2]);
    }
    llvm_unreachable("every op has a case");
  }

  /// A product that is still tiny after scaling by `lift` counts entirely as
  /// residual, whatever it is added to. With an addend, this is Boldo and
  /// Muller's algorithm for the error of an fma.
  Residual residualOfProduct() const {
    Num x = terms[0], y = terms[1], one = x.like(1), rough = x * y;
    bool adds = op == Arithmetic::fma;
    Num scale = select(abs(rough) < tiny, x.like(lift), one);
    if (adds) {
      Num size = abs(addend());
      Num down = select(isInfinite(rough) & (size > 1), x.like(0.25), one);
      scale = select(size < std::ldexp(tiny, precision + 3), scale, down);
    }
    Num isFirstLess = abs(x) < abs(y), less = select(isFirstLess, x, y) * scale;
    Num more = select(isFirstLess, y, x), product = less * more;
    Num value = fma(less, more, -(adds ? product : nearest * scale));
    Num isLost = (abs(product) < tiny) & (less != 0), last = x.like(0);
    if (adds) {
      auto [low, lowest] = twoSum(addend() * scale, value);
      auto [high, middle] = twoSum(product, low);
      std::tie(value, last) = twoSum((high - nearest * scale) + middle, lowest);
      // These sums overflow only if the result is at or past the largest float.
      Num isFiniteSum = isFinite(addend());
      Num overflows =
          isFiniteSum & isFinite(more) & isFinite(less) & ~isFinite(value);
      value = select(overflows, select(isFinite(nearest), nearest, -nearest),
                     value);
      isLost = isLost & isFiniteSum;
    }
    Num least = x.like(std::ldexp(1.0, layout.minExponent()));
    Num whole =
        select(product.bits() < 0, min(-least, product), max(least, product));
    return {select(isLost, whole, value), one, scale, last};
  }

  Residual residual() const {
    Num x = terms[0], one = x.like(1);
    if (op == Arithmetic::none)
      return {x.like(0), one, one};
    if (isSum())
      return {twoSum(x, addend()).second, one, one};
    if (op == Arithmetic::multiply || op == Arithmetic::fma)
      return residualOfProduct();
    Num isTiny = abs(x) < tiny, scale = select(isTiny, x.like(lift), one);
    if (op == Arithmetic::divide) {
      Num value = fma(-(nearest * scale), terms[1], x * scale);
      return {select(terms[1] < 0, -value, value), abs(terms[1]), scale};
    }
    Num half = select(isTiny, x.like(std::sqrt(lift)), one),
        root = nearest * half;
    return {fma(-root, root, x * scale), root + root, half};
  }

  /// The bit patterns of the floats next to the exact result, toward zero and
  /// away from it. They are equal if the exact result is a float.
  std::pair<Num, Num> neighbours(const Residual &rest) const {
    Num isInexact = abs(rest.value) > 0;
    Num other = select((rest.value.bits() ^ bits) < 0, bits - 1, bits + 1);
    other = select(isInexact, other, bits);
    return {min(bits, other), max(bits, other)};
  }

  Num toOdd() const {
    Num value = residual().value;
    Num inner = bits - ((value.bits() ^ bits) >> (layout.width() - 1));
    return select(abs(value) > 0, (inner | 1).asFloat(), nearest);
  }

  Num mayBeTie() const {
    Num half = bits.like(1) << (field(Grid::Dropped) - 1);
    Num low = bits & (half + half - 1), isTie = low == half;
    if (grid[Grid::TinyBelow].constant() == 0)
      return isTie;
    Num size = abs(nearest).bits();
    return isTie | ((low == 0) & (size > 0) & (size < field(Grid::TinyBelow)));
  }

  /// How many low bits of this bit pattern the format drops.
  Num droppedFrom(Num pattern) const {
    Num size = abs(pattern.asFloat()).bits(), dropped = field(Grid::Dropped);
    Num missing =
        max(apply<math::CountLeadingZerosOp>(size) - layout.exponentBits,
            size.like(0));
    Num exponent = max(size >> layout.mantissaBits, size.like(1));
    Num ofTiny =
        max(field(Grid::QuantumExponent) - exponent, dropped - missing);
    return select(size < field(Grid::TinyBelow), ofTiny, dropped);
  }

  Num inAnyMode(RandomBits random) const {
    using enum RoundingMode;
    Residual rest = residual();
    auto [inner, outer] = neighbours(rest);
    Num gap = abs(outer.asFloat() - inner.asFloat()) * rest.scale;
    Num distance = abs(rest.value), whole = gap * rest.divisor;
    Num isEven = (inner & 1) == 0;

    // If the format drops one bit, its ties have odd bit patterns. If it drops
    // more, they have even ones.
    Num dropped = droppedFrom(inner);
    // No square root lies halfway between two floats.
    Num tiesAway = isInMode(grid, NearestAway) &
                   b.boolean(op != Arithmetic::sqrt) &
                   (distance + distance == whole) & (rest.lost == 0);
    Num forNearest =
        select(dropped > 1, isEven,
               select(dropped == 1, ~isEven, (bits == outer) | tiesAway));
    Num goesOut = roundsToNearest(grid) & forNearest;
    goesOut = goesOut | (isInMode(grid, Odd) & isEven);
    goesOut = goesOut | (isInMode(grid, Up) & (bits >= 0));
    goesOut = goesOut | (isInMode(grid, Down) & (bits < 0));
    Num chosen = select(goesOut, outer, inner);
    if (random)
      chosen = b.choose(
          isInMode(grid, Stochastic),
          [&, inner = inner, outer = outer] {
            Num noise = random().resize(bits.width()) << (layout.width() - 32);
            return select(distance > emitChance(noise, nearest) * whole,
                          inner + outer - bits, bits);
          },
          [&] { return chosen; });
    if (!isSum() && op != Arithmetic::fma)
      return chosen.asFloat();

    // When rounding down, IEEE 754 requires a sum that cancels exactly to be
    // -0.
    Num signs = isSum() ? terms[0].bits() : terms[0].bits() ^ terms[1].bits();
    Num cancels = isInMode(grid, Down) & (nearest == 0) & (inner == outer) &
                  ((signs | addend().bits()) < 0);
    return select(cancels, nearest.like(-0.0), chosen.asFloat());
  }

  Arithmetic op;
  ArrayRef<Num> terms, grid;
  Emitter &b;
  FloatLayout layout;
  int precision;
  /// Below `tiny` a residual may underflow; scaling by `lift` prevents that.
  double tiny, lift;
  Num nearest, bits;
};

} // namespace

std::pair<Num, Num> twoSum(Num x, Num y) {
  Num isLarger = abs(x) > abs(y), sum = x + y;
  Num kept = sum - select(isLarger, x, y);
  return {sum, select(isLarger, y, x) - kept};
}

Num ExactResult::round(FloatType type, ArrayRef<Num> grid, RandomDraws random,
                       function_ref<Num(Num)> plainly) const {
  bool isNarrow = type.getWidth() < 32;
  auto second = [&] { return random(1); };
  Num x = StandIn(*this, grid)
              .emit(isNarrow, random ? RandomBits(second) : nullptr);
  Num rounded = plainly(x);
  if (!isNarrow)
    return rounded;

  // Where the format is finer than the type, the values representable in both
  // are the type's values.
  Emitter &b = x.emitter();
  Nums own = constantGrid(b, Format::ofType(type.getFloatSemantics()),
                          layoutOf(x.elementType()));
  own[Grid::Mode] = grid[Grid::Mode];
  auto third = [&] { return random(2); };
  auto toType = [&](Num y) {
    return emitRounding(y, type, own, random ? RandomBits(third) : nullptr);
  };
  Num hasMoreBits = grid[Grid::Dropped] < own[Grid::Dropped];
  return b.choose(
      hasMoreBits | (grid[Grid::QuantumExponent] < own[Grid::QuantumExponent]),
      [&] {
        Num isHeld =
            (emitConversion(rounded, type) == rounded) | isNan(rounded);
        // Past the largest value, a format with finer steps overflows sooner.
        Num overflows = hasMoreBits & isInfinite(rounded);
        Num held = toType(
            select((roundsToNearest(grid) & ~isHeld) | overflows, x, rounded));
        return select(overflows, plainly(held), held);
      },
      [&] { return rounded; });
}

Num ExactResult::round(FloatType type, const Format &format,
                       RandomDraws random) const {
  FloatLayout carrier = carrierOf(layoutOf(type));
  // A table's values are f32, and `emitRounding` decides between them.
  Format values =
      format.table.empty() ? format : Format::ofType(APFloat::IEEEsingle());
  values.mode = format.mode;
  auto first = [&] { return random(0); };
  return round(type,
               constantGrid(terms[0].emitter(), values,
                            format.isFloat() ? layoutOf(type) : carrier),
               format.isStochastic() ? random : nullptr,
               [&](Num x) { return emitRounding(x, type, format, first); });
}

} // namespace rp
