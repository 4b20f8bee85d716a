// The arithmetic of a tensor core, in f64, where each part of a step is exact.

#include "rp/Codegen/Elements/UnitSum.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int leastOfF32 = -126;
/// An exponent above that of any sum of f32 products, but within f64's range.
constexpr int beyondAll = 500;

Num storedExponent(Num x, int least) {
  Num exponent = ((x.bits() >> 23) & 255) - 127;
  return select(x == 0.0, exponent.like(UnitSum::noExponent),
                max(exponent, exponent.like(least)));
}

Num powerOfTwo(Num exponent) {
  return ((exponent.resize(64, /*isSigned=*/true) + 1023) << 52).asFloat();
}

Num truncated(Num x) { return apply<math::TruncOp>(x); }

} // namespace

UnitSum::UnitSum(const ContractionPrecision &plan)
    : unit(plan.unit.value_or(Unit())), productBits(0) {
  for (auto [least, split] :
       llvm::zip_equal(leastExponents, std::array{&plan.lhs, &plan.rhs})) {
    FloatLayout layout = split->formatOf(0).layout;
    least = std::max(layout.minExponent(), leastOfF32);
    productBits += layout.mantissaBits + 1;
  }
}

Num UnitSum::exponentOf(Num factor, int side) const {
  return storedExponent(factor, leastExponents[side]);
}

Num UnitSum::step(Num sum, Num begin, Num end, Reader read) const {
  Emitter &b = sum.emitter();
  Num largest = b.loop(
      begin, end, storedExponent(sum, leastOfF32).splat(sum.lanes()),
      [&](Num term, ArrayRef<Num> state) -> Nums {
        auto [left, right] = read(term);
        return {max(state[0], exponentOf(left, 0) + exponentOf(right, 1))};
      })[0];
  Num lastPlace =
      max(largest, largest.like(unit.leastAlignment)) - unit.fraction;
  Num scale = powerOfTwo(0 - lastPlace);
  Num total =
      b.loop(begin, end, truncated(toFloat(sum, 64) * scale).splat(sum.lanes()),
             [&](Num term, ArrayRef<Num> state) -> Nums {
               auto [left, right] = read(term);
               return {state[0] + truncated(toFloat(left, 64) *
                                            toFloat(right, 64) * scale)};
             })[0];
  total = total * powerOfTwo(lastPlace);

  Num exponent = ((total.bits() >> 52) & 2047) - 1023;
  lastPlace = clamp(exponent, leastOfF32, beyondAll) - unit.mantissa;
  Num kept =
      truncated(total * powerOfTwo(0 - lastPlace)) * powerOfTwo(lastPlace);
  // A sum of zero is always +0.
  return toFloat(select(kept == 0.0, kept.like(0.0), kept), 32);
}

Num UnitSum::sum(Num count, int64_t lanes, Reader read) const {
  Emitter &b = count.emitter();
  Num zero = b.constant(b.getF32FloatAttr(0)).splat(lanes);
  auto inParts = [&](Num begin, Num end, int64_t length,
                     function_ref<Num(Num, Num, Num)> add) {
    return b.loop(b.integer(0), (end - begin + (length - 1)) / length, zero,
                  [&](Num part, ArrayRef<Num> state) -> Nums {
                    Num first = begin + part * length;
                    return {add(state[0], first, min(first + length, end))};
                  })[0];
  };
  auto chain = [&](Num begin, Num end) {
    return inParts(begin, end, unit.terms,
                   [&](Num running, Num first, Num last) {
                     return step(running, first, last, read);
                   });
  };
  if (unit.promote == 0)
    return chain(b.integer(0), count);
  return inParts(b.integer(0), count, unit.promote,
                 [&](Num total, Num first, Num last) {
                   return total + chain(first, last);
                 });
}

} // namespace rp
