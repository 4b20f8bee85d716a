// The arithmetic of a tensor core, in f64, where each part of a step is exact.

#include "rp/Codegen/Elements/UnitSum.h"

#include "rp/Codegen/Elements/Exact.h"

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

Num roundedDown(Num x, Num lastPlace) {
  return apply<math::FloorOp>(x * powerOfTwo(0 - lastPlace)) *
         powerOfTwo(lastPlace);
}

/// The exponent of an f64 that will become an f32.
Num exponentOfTotal(Num total) {
  return clamp(((total.bits() >> 52) & 2047) - 1023, leastOfF32, beyondAll);
}

/// Keeps the exact sum as parts that do not overlap, from the smallest. Adding
/// those with rounding to odd leaves the last rounding, to f32, correct.
Num addExactly(Num sum, ArrayRef<std::array<Num, 2>> terms) {
  if (terms.size() == 1)
    return fma(terms[0][0], terms[0][1], sum);
  Num rough = toFloat(sum, 64);
  Nums parts{rough};
  for (auto [left, right] : terms) {
    Num carried = toFloat(left, 64) * toFloat(right, 64);
    rough = rough + carried;
    for (Num &part : parts)
      std::tie(carried, part) = twoSum(carried, part);
    parts.push_back(carried);
  }
  Num total = rough.like(0.0);
  for (Num part : parts) {
    auto [near, error] = twoSum(total, part);
    Num towardZero = near.bits() - ((near.bits() ^ error.bits()) >> 63);
    total = select(error == 0.0, near, (towardZero | 1).asFloat());
  }
  return toFloat(select(isFinite(rough), total, rough), 32);
}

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

Num UnitSum::largestExponent(Num start, Num begin, Num end, Reader read) const {
  Num largest = start.emitter().loop(
      begin, end, start, [&](Num term, ArrayRef<Num> state) -> Nums {
        auto [left, right] = read(term);
        return {max(state[0], exponentOf(left, 0) + exponentOf(right, 1))};
      })[0];
  return max(largest, largest.like(unit.leastAlignment));
}

Num UnitSum::addTruncated(Num start, Num lastPlace, Num begin, Num end,
                          Reader read) const {
  Num scale = powerOfTwo(0 - lastPlace);
  Num total = start.emitter().loop(
      begin, end, truncated(toFloat(start, 64) * scale).splat(start.lanes()),
      [&](Num term, ArrayRef<Num> state) -> Nums {
        auto [left, right] = read(term);
        Num product = toFloat(left, 64) * toFloat(right, 64);
        if (unit.method != Unit::Truncating)
          product = select(abs(product) < 0x1p128, product, product * HUGE_VAL);
        return {state[0] + truncated(product * scale)};
      })[0];
  return total * powerOfTwo(lastPlace);
}

Num UnitSum::stepTruncating(Num sum, Num begin, Num end, Reader read) const {
  Num largest = largestExponent(
          storedExponent(sum, leastOfF32).splat(sum.lanes()), begin, end, read),
      total = addTruncated(sum, largest - unit.fraction, begin, end, read),
      lastPlace = exponentOfTotal(total) - unit.mantissa,
      kept =
          truncated(total * powerOfTwo(0 - lastPlace)) * powerOfTwo(lastPlace);
  // A sum of zero is always +0.
  return toFloat(select(kept == 0.0, kept.like(0.0), kept), 32);
}

Num UnitSum::stepInTwoStages(Num sum, Num begin, Num end, Reader read) const {
  Emitter &b = sum.emitter();
  int groups = unit.method == Unit::Interleaved ? 2 : 1;
  Num zero = sum.like(0.0).splat(sum.lanes()), ofProducts;
  Nums totals;
  for (int group = 0; group < groups; ++group) {
    auto readOwn = [&](Num i) { return read(begin + i * groups + group); };
    Num count = (end - begin + (groups - 1 - group)) / groups,
        largest = largestExponent(b.integer(noExponent, 32).splat(sum.lanes()),
                                  b.integer(0), count, readOwn);
    totals.push_back(addTruncated(zero, largest - unit.fraction, b.integer(0),
                                  count, readOwn));
    ofProducts = group ? max(ofProducts, largest) : largest;
  }
  Num products = toFloat(zero, 64);
  for (Num total : totals)
    products = products + roundedDown(total, ofProducts - unit.fraction);
  Num ofSum = max(storedExponent(sum, leastOfF32), ofProducts.like(leastOfF32)),
      largest = max(ofProducts, ofSum);
  if (unit.method == Unit::Interleaved)
    sum = select(ofSum < largest - (unit.fraction + 1), zero, sum);
  Num total = roundedDown(products, largest - wideFraction) +
              roundedDown(toFloat(sum, 64), largest - unit.fraction);
  return toFloat(
      roundedDown(total, exponentOfTotal(total) - (wideFraction - 1)), 32);
}

Num UnitSum::addPairwise(Num sum, ArrayRef<std::array<Num, 2>> terms,
                         bool areNormal) const {
  auto isBelow = [](Num x, int exponent) {
    return abs(x) < std::ldexp(1.0, exponent);
  };
  // Products of f16 and their sums are never subnormal in f32.
  bool mayUnderflow =
      !areNormal &&
      leastExponents[0] + leastExponents[1] - productBits < leastOfF32;
  auto flushed = [&](Num x) {
    return mayUnderflow ? select(isBelow(x, leastOfF32),
                                 (x.bits() & INT32_MIN).asFloat(), x)
                        : x;
  };
  Nums parts;
  for (std::array<Num, 2> factors : terms) {
    for (auto [x, least] : llvm::zip_equal(factors, leastExponents))
      x = areNormal ? x : select(isBelow(x, least), x.like(0.0), x);
    parts.push_back(flushed(factors[0] * factors[1]));
  }
  for (size_t i = 0; i + 1 < parts.size(); i += 2)
    parts.push_back(flushed(parts[i] + parts[i + 1]));
  return flushed(sum + parts.back());
}

Num UnitSum::step(Num sum, Num begin, Num end, Reader read) const {
  if (unit.method == Unit::Truncating)
    return stepTruncating(sum, begin, end, read);
  if (unit.method == Unit::TwoStage || unit.method == Unit::Interleaved)
    return stepInTwoStages(sum, begin, end, read);
  // A last step that is short is filled with zeros.
  SmallVector<std::array<Num, 2>> terms{read(begin)};
  for (int i = 1; i < unit.terms; ++i)
    for (Num &x : terms.emplace_back(read(min(begin + i, end - 1))))
      x = select(begin + i < end, x, x.like(0.0));
  return unit.method == Unit::Pairwise ? addPairwise(sum, terms)
                                       : addExactly(sum, terms);
}

Num UnitSum::sum(Num start, Num count, Reader read) const {
  Emitter &b = count.emitter();
  auto inParts = [&](Num begin, Num end, int64_t length,
                     function_ref<Num(Num, Num, Num)> add) {
    return b.loop(b.integer(0), (end - begin + (length - 1)) / length, start,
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
