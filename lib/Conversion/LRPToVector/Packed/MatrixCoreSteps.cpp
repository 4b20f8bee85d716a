// The steps of AMD's matrix cores on a tile of sums. Each has a quick form for
// ordinary values, and uses `UnitSum::step` for the others.

#include "TileStep.h"

using namespace mlir;

namespace rp {
namespace {

using Factors = std::array<Num, 2>;

/// For each sum, the factors of each of its terms.
SmallVector<SmallVector<Factors>> factorsOf(const TileStep &step) {
  SmallVector<SmallVector<Factors>> all(step.sums.size());
  for (int term = 0; term < termsAtOnce(step.core); ++term) {
    auto [rows, columns] = step.read(step.begin + term, 0);
    for (auto [number, own] : llvm::enumerate(all))
      own.push_back({rows[number / columns.size()].splat(step.lanes()),
                     columns[number % columns.size()]});
  }
  return all;
}

/// The greatest of some unsigned words, and the least that is not 0.
class Extremes {
public:
  void add(Num word) {
    most = most ? apply<arith::MaxUIOp>(most, word) : word;
    leastLessOne =
        leastLessOne ? apply<arith::MinUIOp>(leastLessOne, word - 1) : word - 1;
  }
  /// These give the bits from `shift` on.
  Num greatest(int shift) const { return most >> shift; }
  Num least(int shift) const { return leastLessOne >> shift; }

private:
  Num most, leastLessOne;
};

/// If the bits of a step's terms span at most 53 places, f64 sums them exactly.
Nums stepExactly(const TileStep &step) {
  int terms = termsAtOnce(step.core);
  if (terms == 1)
    return step.runPlainly();
  Extremes ofRows;
  SmallVector<Extremes> ofColumns;
  for (int term = 0; term < terms; ++term) {
    auto [rows, columns] = step.read(step.begin + term, 1);
    ofColumns.resize(columns.size());
    for (Num row : rows)
      ofRows.add(row.splat(step.lanes()).bits());
    for (auto [extremes, column] : llvm::zip_equal(ofColumns, columns))
      extremes.add(column.bits());
  }
  Num span = step.emitter().integer(0, 32);
  for (auto [column, extremes] : llvm::enumerate(ofColumns)) {
    Extremes ofSums;
    for (size_t i = column; i < step.sums.size(); i += ofColumns.size())
      ofSums.add(abs(step.sums[i]).bits());
    // A product is below 4 times its power of two.
    Num top = max(ofRows.greatest(16) + extremes.greatest(16) +
                      (2 - 2 * TileStep::bias),
                  ofSums.greatest(23) + (1 - 127)) +
              static_cast<int>(llvm::Log2_32_Ceil(terms + 1)),
        bottom = min(ofRows.least(16) + extremes.least(16) +
                         (2 - step.core.productBits - 2 * TileStep::bias),
                     ofSums.least(23) - (127 + 23));
    // A sum that underflows between two steps would keep the sign of its zero.
    span = max(span, select(bottom < -149, top.like(INT32_MAX), top - bottom));
  }
  return step.emitter().branch(
      anyOf(span > 53), [&] { return step.runEachPlainly(); },
      [&] {
        Nums next;
        for (auto [sum, own] : llvm::zip_equal(step.sums, factorsOf(step))) {
          // A sum of zero is always +0.
          Num total = toFloat(sum + 0.0, 64);
          for (auto [term, factors] : llvm::enumerate(own)) {
            if (term > 0 && term % step.core.unit.terms == 0)
              total = toFloat(toFloat(total, 32), 64);
            total =
                fma(toFloat(factors[0], 64), toFloat(factors[1], 64), total);
          }
          next.push_back(toFloat(total, 32));
        }
        return next;
      });
}

Nums stepPairwise(const TileStep &step) {
  auto add = [&](bool areNormal) {
    Nums next(step.sums);
    for (auto [sum, terms] : llvm::zip_equal(next, factorsOf(step)))
      sum = step.core.addPairwise(sum, terms, areNormal);
    return next;
  };
  // From these on, every term is a multiple of f32's least normal number.
  constexpr int leastFactor = -50, leastSum = -103;
  // Products of f16 never underflow.
  if (step.core.leastExponents[0] > leastFactor)
    return add(false);
  Extremes ofFactors, ofSums;
  for (int term = 0; term < step.core.unit.terms; ++term) {
    auto [rows, columns] = step.read(step.begin + term, 1);
    for (Num exponent : llvm::concat<Num>(rows, columns))
      ofFactors.add(exponent.splat(step.lanes()).bits());
  }
  for (Num sum : step.sums)
    ofSums.add(abs(sum).bits());
  return step.emitter().branch(
      anyOf((ofFactors.least(16) < leastFactor + TileStep::bias) |
            (ofSums.least(23) < leastSum + 127)),
      [&] { return add(false); }, [&] { return add(true); });
}

/// Shifts right with rounding down, by any number of places.
Num shiftedDown(Num x, Num places) {
  return apply<arith::ShRSIOp>(x,
                               apply<arith::MinUIOp>(places, places.like(31)));
}

/// The two stages keep all exponents with f32's bias, which saves instructions.
constexpr int floatBias = 127;
Num storedExponentOf(Num x) { return abs(x).bits() >> 23; }

/// Adds to `sum` an i32 of products, whose last place is `fraction` below
/// `exponent`. `largest` is the greater of that and the sum's exponent.
///
/// An i32 holds the total with up to 5 places beyond the sum's last. The other
/// 3 exist only where the sum dominates, and so only decide ties.
Num addSecondStage(const Unit &unit, Num sum, Num products, Num exponent,
                   Num largest) {
  Emitter &b = sum.emitter();
  constexpr int held = 5, others = 3;
  Num gap = largest - exponent, inTotal = min(gap, gap.like(held)),
      beyond = gap - inTotal;
  if (unit.method == Unit::Interleaved)
    sum = select(storedExponentOf(sum) < largest - (unit.fraction + 1),
                 sum.like(0.0), sum);
  Num ofSum =
      apply<math::FloorOp>(
          sum * TileStep::powerOfTwo(unit.fraction + floatBias - largest))
          .cast<arith::FPToSIOp>(b.getI32Type());
  // Each product is below 4, so an i32 has room to shift the sum of a few.
  bool hasRoom =
      llvm::Log2_32_Ceil(unit.terms) + 2 + unit.fraction + others <= 31;
  Num below =
      hasRoom ? shiftedDown(products << others, beyond)
              : shiftedDown(products, beyond - min(beyond, gap.like(others)))
                    << (others - min(beyond, gap.like(others)));
  Num total = (ofSum << inTotal) + shiftedDown(products, beyond),
      rest = below & ((1 << others) - 1),
      // The total keeps 32 significant bits.
      dropped = apply<math::AbsIOp>(total) >> (UnitSum::wideFraction - others);
  total = total | min(rest >> dropped, rest.like(1));
  return total.cast<arith::SIToFPOp>(b.getF32Type()) *
         TileStep::powerOfTwo(largest - inTotal - (unit.fraction + floatBias));
}

Nums stepInTwoStages(const TileStep &step) {
  Emitter &b = step.emitter();
  const Unit &unit = step.core.unit;
  int groups = unit.method == Unit::Interleaved ? 2 : 1;
  auto inGroup = [&](int group, function_ref<Nums(const TileStep &)> run) {
    auto read = [&](Num term, int64_t plane) {
      return step.read(step.begin + term * groups + group, plane);
    };
    return run({step.core, step.sums, b.integer(0),
                b.integer(unit.terms / groups), read});
  };
  SmallVector<Nums> ofGroups;
  for (int group = 0; group < groups; ++group)
    ofGroups.push_back(inGroup(group, std::mem_fn(&TileStep::largestInPairs)));
  // Within these exponents no scaled sum underflows, and no result is
  // subnormal.
  constexpr int lowest = -96, highest = 48, zeroed = TileStep::empty;
  Nums exponents, largest;
  Extremes ofSums;
  Num least = b.integer(-1, 16), most = b.integer(0, 32);
  // Products that are all 0 wrap around here, and then count as the lowest.
  for (auto [even, odd] : llvm::zip_equal(ofGroups.front(), ofGroups.back()))
    least = apply<arith::MinUIOp>(least, max(even, odd) - zeroed);
  for (Nums &own : ofGroups) {
    for (Num &pair : own)
      pair = max(pair + (floatBias - 2 * TileStep::bias),
                 pair.like(lowest + floatBias));
    own = TileStep::unpair(own);
  }
  for (auto [i, sum] : llvm::enumerate(step.sums)) {
    exponents.push_back(max(ofGroups.front()[i], ofGroups.back()[i]));
    largest.push_back(max(exponents.back(), storedExponentOf(sum)));
    most = max(most, largest.back());
    ofSums.add(abs(sum).bits());
  }
  Num isRare =
      anyOf(compare(arith::CmpIPredicate::ult, least,
                    least.like(lowest + 2 * TileStep::bias - zeroed))) |
      anyOf((ofSums.least(23) < lowest + floatBias) |
            (most > highest + floatBias));
  return b.branch(
      isRare, [&] { return step.runPlainly(); },
      [&] {
        Nums zeros(step.sums.size(), b.integer(0, 32).splat(step.lanes())),
            totals = zeros;
        for (int group = 0; group < groups; ++group) {
          Nums scales;
          for (Num exponent : ofGroups[group])
            scales.push_back(
                TileStep::powerOfTwo(unit.fraction + floatBias - exponent));
          Nums parts = inGroup(group, [&](const TileStep &own) {
            return own.addProducts(zeros, own.begin, own.end, scales);
          });
          for (auto [total, part, own, exponent] :
               llvm::zip_equal(totals, parts, ofGroups[group], exponents))
            total =
                groups == 1 ? part : total + shiftedDown(part, exponent - own);
        }
        for (auto [i, total] : llvm::enumerate(totals))
          total = addSecondStage(unit, step.sums[i], total, exponents[i],
                                 largest[i]);
        return totals;
      });
}

} // namespace

int termsAtOnce(const UnitSum &core) {
  // Short products leave room in an f64 for one test to cover several steps.
  return core.unit.method == Unit::Exact && core.productBits <= 16
             ? 8
             : core.unit.terms;
}

Nums stepOnMatrixCore(const TileStep &step) {
  if (step.core.unit.method == Unit::Exact)
    return stepExactly(step);
  return step.core.unit.method == Unit::Pairwise ? stepPairwise(step)
                                                 : stepInTwoStages(step);
}

} // namespace rp
