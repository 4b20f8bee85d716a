// Rounds to a float format, given as the fields of a `Grid`.

#ifndef RP_LIB_EMIT_ROUNDER_H
#define RP_LIB_EMIT_ROUNDER_H

#include "rp/Emit/Rounding.h"

#include "mlir/IR/Matchers.h"

namespace rp {

/// Emits one rounding of one vector. It works on bit patterns, which are
/// ordered like the magnitudes, so a carry out of the mantissa increments the
/// exponent.
class Rounder {
public:
  Rounder(Num x, ArrayRef<Num> grid, RandomBits random)
      : b(x.emitter()), x(x), bits(x.bits()), grid(grid), random(random),
        width(static_cast<int>(x.width())),
        mantissaBits(layoutOf(x.elementType()).mantissaBits),
        magnitudeMask(APInt::getSignedMaxValue(width).getSExtValue()),
        infinity(magnitudeMask >> mantissaBits << mantissaBits) {}

  Num emit(function_ref<Num()> otherFormats) {
    if (isHalfPrecision())
      return roundByConverting();
    Num largest = grid[Grid::Largest];
    Num isNearestEven = isMode(RoundingMode::NearestEven) &
                        (largest > grid[Grid::TinyBelow]) &
                        (largest > grid[Grid::FlushBelow]);
    // The fast path is compiled to suit a static format, so it can have
    // subnormals or saturate. A run-time format must be plain to take it.
    bool isStatic = isNearestEven.constant().has_value();
    Num isFast = isStatic ? isNearestEven & b.boolean(!hasCarriersRange())
                          : Grid::arePlain(grid, infinity);
    return b.choose(
        isFast, [&] { return roundPlainly(isStatic).asFloat(); },
        [&] {
          if (otherFormats)
            return otherFormats();
          return b
              .choose(
                  isMode(RoundingMode::NearestEven),
                  [&] { return roundAs(/*nearestEven=*/true); },
                  [&] { return roundAs(/*nearestEven=*/false); })
              .asFloat();
        });
  }

  Num emitPlain() { return roundPlainly(/*isStatic=*/false).asFloat(); }

  /// For an integer format with this `unit`, and a value within its range. The
  /// mode must not be nearest even.
  Num emitInUnits(double unit) {
    if (grid[Grid::Unscalable].constant() != 0)
      return emit(nullptr);
    drawNoise();
    Num magnitude = roundInUnits(bits & magnitudeMask, x.like(unit).bits());
    return keepingNans(withSign(magnitude)).asFloat();
  }

private:
  Num field(Grid::Field which) const { return grid[which].resize(width); }
  Num isMode(RoundingMode mode) const {
    return grid[Grid::Mode] == static_cast<int>(mode);
  }
  /// Whether a directed rounding mode increases this lane's magnitude.
  Num roundsOutward() const {
    return (isMode(RoundingMode::Up) & (bits >= 0)) |
           (isMode(RoundingMode::Down) & (bits < 0));
  }

  /// Whether the format is known to have the same range as the carrier. If so,
  /// the mantissa's carry produces infinity on overflow, and the sign bit need
  /// not be masked off.
  bool hasCarriersRange() const {
    Num mask = bits.like(-1) << field(Grid::Dropped);
    Num same = (grid[Grid::TinyBelow] == 0) & (grid[Grid::FlushBelow] == 0) &
               (grid[Grid::Overflow] == infinity) &
               (field(Grid::Largest) == (mask & (infinity - 1)));
    return same.constant().value_or(0);
  }

  bool isWideVariable() const {
    return x.lanes() >= 4 && !mlir::matchPattern(x.value(), mlir::m_Constant());
  }

  /// Whether the format is f16, with subnormals or without, and the target can
  /// convert to that.
  bool isHalfPrecision() const {
    if (!b.hints.convertsHalves || width != 32 || !isWideVariable())
      return false;
    auto isGridOf = [&](const Format &format) {
      return llvm::equal(
          grid, Grid::resolve(format, layoutOf(x.elementType())).fields,
          [](Num field, int64_t value) { return field.constant() == value; });
    };
    return isGridOf(Format::ofType(APFloat::IEEEhalf())) ||
           isGridOf(Format::reducePrecision(5, 10));
  }

  /// Rounds by converting to f16 and back. The conversion truncates NaN
  /// payloads and keeps subnormals, so both cases need fixing up.
  Num roundByConverting() {
    Num rounded = x.cast<arith::TruncFOp>(b.getF16Type())
                      .cast<arith::ExtFOp>(b.getF32Type());
    if (grid[Grid::FlushBelow].constant() == 0)
      return select(isNan(x), x, rounded);
    // A lane that fails the test below is either NaN or flushed to zero. If `x`
    // comes from arithmetic, any NaN is quiet, so `x * 0` handles both.
    Num left =
        isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                        arith::DivFOp, math::FmaOp>(x.value().getDefiningOp())
            ? x * 0
            : select(isNan(x), x, (bits & ~magnitudeMask).asFloat());
    return select(abs(x) >= 0x1p-14 - 0x1p-26, rounded, left);
  }

  /// Rounds to nearest even with a shorter dependency chain: the range test
  /// runs in parallel with the rounding, not after it.
  Num roundPlainly(bool isStatic) {
    Num magnitude = bits & magnitudeMask, dropped = field(Grid::Dropped);
    // A float addition passes a quiet NaN through unchanged. A product or a
    // quotient, such as a scaled value, is never a signaling NaN, so it needs
    // no NaN test.
    if (isStatic &&
        isa_and_present<arith::MulFOp, arith::DivFOp>(
            x.value().getDefiningOp()) &&
        (adderCanRound() & (grid[Grid::FlushBelow] == 0) &
         (grid[Grid::Overflow] == grid[Grid::Largest]))
            .constant()
            .value_or(0))
      return withSign(roundNearest(
          min(field(Grid::Largest).asFloat(), magnitude.asFloat()).bits()));
    Num low = ~(bits.like(-1) << dropped);
    auto roundsAbove = [&](Num point) {
      return magnitude > point + (low >> 1) + (~(point >> dropped) & low & 1);
    };
    // A NaN's bit pattern is greater than infinity's, so it stays unchanged.
    Num beyond =
        !isStatic || grid[Grid::Overflow].constant() == infinity
            ? max(magnitude, magnitude.like(infinity))
            : select(magnitude > infinity, magnitude, field(Grid::Overflow));
    Num rounded =
        isStatic ? roundNearest(magnitude) : dropBits(magnitude, dropped, true);
    if (grid[Grid::FlushBelow].constant() != 0)
      rounded = select(roundsAbove(field(Grid::FlushBelow) - low - 1), rounded,
                       rounded.like(0));
    rounded = select(roundsAbove(field(Grid::Largest)), beyond, rounded);
    return isStatic ? withSign(rounded) : rounded | (bits & ~magnitudeMask);
  }

  /// Adding this to the bit pattern of a power of two gives a larger power of
  /// two, whose unit in the last place equals the format's at the original.
  Num headroom() const { return field(Grid::Dropped) << mantissaBits; }

  Num adderCanRound() const {
    Num dropped = field(Grid::Dropped);
    return (grid[Grid::TinyBelow] != 0) & (grid[Grid::Unscalable] == 0) &
           (dropped > 0) & (dropped < mantissaBits) &
           (field(Grid::Largest) < infinity - headroom());
  }

  /// Rounds in-range magnitudes to nearest even. If the format has subnormals,
  /// one float addition of a per-lane power of two rounds both normal and
  /// subnormal values.
  Num roundNearest(Num magnitude) {
    return b.choose(
        adderCanRound(),
        [&] {
          return roundBeside(max(magnitude & infinity, field(Grid::TinyBelow)) +
                                 headroom(),
                             magnitude);
        },
        [&] { return roundMagnitude(magnitude, true); });
  }

  /// Rounds `magnitude` to the unit in the last place of `power`, which is the
  /// bit pattern of a power of two, by adding and then subtracting it.
  static Num roundBeside(Num power, Num magnitude) {
    return ((magnitude.asFloat() + power.asFloat()) - power.asFloat()).bits();
  }

  Num roundMagnitude(Num magnitude, bool nearestEven) {
    return b.choose(
        grid[Grid::TinyBelow] != 0,
        [&] { return roundWithTiny(magnitude, nearestEven); },
        [&] { return dropBits(magnitude, field(Grid::Dropped), nearestEven); });
  }

  void drawNoise() {
    if (random)
      noise = b.choose(
          isMode(RoundingMode::Stochastic),
          [&] { return random().resize(width) << (width - 32); },
          [&] { return bits.like(0); });
  }

  Num roundAs(bool nearestEven) {
    if (!nearestEven)
      drawNoise();
    if (hasCarriersRange())
      return keepingNans(dropBits(bits, field(Grid::Dropped), nearestEven));
    Num magnitude = bits & magnitudeMask,
        rounded = roundMagnitude(magnitude, nearestEven);
    auto finish = [&] {
      return keepingNans(withSign(limitRange(rounded, nearestEven)));
    };
    // Only a value past the largest needs the finishing steps. Unless the
    // format saturates, such values are rare in a program that works.
    Num skips = (grid[Grid::FlushBelow] == 0) &
                (grid[Grid::Overflow] != grid[Grid::Largest]);
    if (!skips.constant().value_or(0) || !isWideVariable())
      return finish();
    return except(withSign(rounded), magnitude > field(Grid::Largest), finish);
  }

  /// Rounds `value` so that its lowest `count` bits are zero.
  Num dropBits(Num value, Num count, bool nearestEven) {
    Num keptMask = value.like(-1) << count;
    Num low = ~keptMask;
    // Rounding ties down and rounding ties up differ only at a tie, where one
    // of the two results is even.
    if (nearestEven) {
      Num down = value + (low >> 1), up = value + ((low + 1) >> 1);
      return up & ((down | (keptMask << 1)) & keptMask);
    }
    Num zero = value.like(0);
    Num increment = select(isMode(RoundingMode::NearestAway), (low + 1) >> 1,
                           select(roundsOutward(), low, zero));
    if (noise)
      increment = increment | ((noise >> 1) >> (width - 1 - count));
    // Adding the low mask to the low bits carries into the last kept bit unless
    // the low bits are all 0.
    Num sticky = select(isMode(RoundingMode::Odd), (value & low) + low, zero);
    return ((value + increment) | sticky) & keptMask;
  }

  /// Rounds magnitudes that may be subnormal in the format.
  Num roundWithTiny(Num magnitude, bool nearestEven) {
    auto withNormal = [&](Num tiny) {
      return select(magnitude < field(Grid::TinyBelow), tiny,
                    dropBits(magnitude, field(Grid::Dropped), nearestEven));
    };
    return b.choose(
        grid[Grid::Unscalable] == 0,
        [&] {
          if (!nearestEven)
            return roundInUnits(magnitude, lastPlaceOf(magnitude));
          return withNormal(roundBeside(
              field(Grid::QuantumExponent) << mantissaBits, magnitude));
        },
        [&] { return withNormal(roundSignificand(magnitude, nearestEven)); });
  }

  /// The bit pattern of the unit in the last kept place.
  Num lastPlaceOf(Num magnitude) const {
    Num kept = (mantissaBits - field(Grid::Dropped)) << mantissaBits;
    return max(magnitude & infinity, field(Grid::TinyBelow)) - kept;
  }

  /// Scales the value to a count of units, which is exact, and rounds that
  /// count to an integer. `unit` is the bit pattern of a power of two.
  Num roundInUnits(Num magnitude, Num unit) {
    // The bit patterns of a power of two and of its reciprocal add up to twice
    // the pattern of 1.0.
    Num reciprocal = (x.like(1).bits() * 2 - unit).asFloat(),
        units = x * reciprocal;
    auto floor = [](Num value) { return apply<math::FloorOp>(value); };
    auto ceil = [](Num value) { return apply<math::CeilOp>(value); };
    auto inMode = [&](RoundingMode mode, function_ref<Num()> then,
                      function_ref<Num()> otherwise) {
      return b.choose(isMode(mode), then, otherwise);
    };
    auto fromMagnitude = [&] {
      // Adding exactly 0.5 would round up the float just below a tie.
      double underHalf = 0.5 - std::ldexp(1.0, -mantissaBits - 2);
      Num size = magnitude.asFloat() * reciprocal;
      Num whole = floor(
          select(isMode(RoundingMode::NearestAway), size + underHalf, size));
      if (!noise)
        return whole;
      Num chance = emitChance(noise, x);
      Num up = isMode(RoundingMode::Stochastic) & (size - whole > chance);
      return select(up, whole + 1, whole);
    };
    // For x between two integers, floor(x / 2) + ceil(x / 2) is the odd one.
    auto odd = [&] {
      Num half = units * 0.5;
      Num below = floor(half);
      return below + ceil(half);
    };
    Num whole = inMode(
        RoundingMode::Up, [&] { return ceil(units); },
        [&] {
          return inMode(
              RoundingMode::Down, [&] { return floor(units); },
              [&] { return inMode(RoundingMode::Odd, odd, fromMagnitude); });
        });
    return (whole * unit.asFloat()).bits() & magnitudeMask;
  }

  /// Rounds with a separate count of dropped bits for each lane.
  Num roundSignificand(Num magnitude, bool nearestEven) {
    int64_t implicitBit = int64_t{1} << mantissaBits;
    Num exponent = max(magnitude >> mantissaBits, magnitude.like(1));
    Num base = (exponent << mantissaBits) - implicitBit;
    Num significand = magnitude - base;
    Num missing = apply<math::CountLeadingZerosOp>(significand) -
                  (width - 1 - mantissaBits);
    Num excess = max(field(Grid::Dropped) - missing, missing.like(0));
    Num wanted = max(field(Grid::QuantumExponent) - exponent, excess);
    Num count = min(wanted, wanted.like(width - 2));
    // Far below the quantum, which is the smallest subnormal, only stochastic
    // rounding still depends on the value's size.
    if (noise && !nearestEven)
      significand =
          select(isMode(RoundingMode::Stochastic),
                 significand >> min(wanted - count, count), significand);
    Num rounded = dropBits(significand, count, nearestEven);
    // A value below the quantum has become zero or the quantum.
    Num quantumExponent = field(Grid::QuantumExponent) - mantissaBits;
    Num quantum = max(quantumExponent, quantumExponent.like(0)) << mantissaBits;
    Num restored = select(count > mantissaBits + 1, quantum, base + rounded);
    return select(rounded == 0, rounded, restored);
  }

  Num limitRange(Num rounded, bool nearestEven) {
    Num largest = field(Grid::Largest), overflow = field(Grid::Overflow);
    if (grid[Grid::FlushBelow].constant() != 0)
      rounded =
          select(rounded < field(Grid::FlushBelow), rounded.like(0), rounded);
    if ((largest == overflow).constant().value_or(0))
      return min(rounded, largest);
    if (nearestEven)
      return select(rounded > largest, overflow, rounded);
    // A finite value that is rounded toward zero saturates at the largest
    // finite value.
    Num unbounded = isMode(RoundingMode::NearestAway) |
                    isMode(RoundingMode::Stochastic) | roundsOutward();
    Num overflows =
        rounded > select(unbounded, largest, largest.like(infinity - 1));
    return select(overflows, overflow,
                  unbounded.constant().value_or(0) ? rounded
                                                   : min(rounded, largest));
  }

  Num keepingNans(Num rounded) const { return select(isNan(x), bits, rounded); }

  Num withSign(Num magnitude) {
    Num isSigned = (grid[Grid::SignedZero] == 1) | (magnitude != 0);
    return select(isSigned, magnitude | (bits & ~magnitudeMask), magnitude);
  }

  Emitter &b;
  Num x, bits;
  ArrayRef<Num> grid;
  RandomBits random;
  /// Random bits, aligned to the top bit. Zero unless the mode is stochastic.
  Num noise;
  int width, mantissaBits;
  int64_t magnitudeMask, infinity;
};

} // namespace rp

#endif // RP_LIB_EMIT_ROUNDER_H
