// A tensor core's steps on a tile of sums. Each of NVIDIA's goes over its terms
// twice:
//
//   largest = max(exponent of sum, exponent of a + exponent of b)   in i16
//   total   = int(sum * scale) + the sum of int(a * b * scale)      in i32
//
// where scale = 2^(fraction - largest), so the conversion does the unit's
// truncation. A step that comes near either end of f32's range uses
// `UnitSum::step` instead.

#include "TileStep.h"

using namespace mlir;

namespace rp {
namespace {

/// The packed exponent of an infinity or a NaN. It is out of range even when
/// added to a zero's.
constexpr int notFinite = 8 * TileStep::bias;
/// Beyond this, four products of a step could overflow an i32.
constexpr int widestFraction = 27;

class TruncatingStep : TileStep {
public:
  explicit TruncatingStep(const TileStep &step)
      : TileStep(step), b(emitter()), unit(core.unit) {}

  Nums run() const {
    if (unit.fraction > widestFraction || core.productBits > 24)
      return runPlainly();
    // Within these exponents, a product that is not truncated to zero is exact
    // in f32, and so are the scales and the result.
    int lowest = unit.fraction - 125, highest = 117;
    Nums largest = largestOfProducts();
    Num worst = b.integer(0, 32).splat(lanes());
    for (auto [exponent, sum] : llvm::zip_equal(largest, sums)) {
      Num isEmpty = (exponent < empty) & (sum == 0.0);
      exponent = max(exponent - 2 * bias, exponentOf(sum));
      exponent = select(isEmpty, exponent.like(0), exponent);
      worst = apply<arith::MaxUIOp>(worst, exponent - lowest);
    }
    return b.branch(
        anyOf(compare(arith::CmpIPredicate::ugt, worst,
                      worst.like(highest - lowest))),
        [&] { return runPlainly(); }, [&] { return addAligned(largest); });
  }

private:
  Nums addAligned(ArrayRef<Num> largest) const {
    Nums scales, totals;
    for (auto [exponent, sum] : llvm::zip_equal(largest, sums)) {
      scales.push_back(powerOfTwo(unit.fraction - exponent));
      totals.push_back(cut(sum, scales.back()));
    }
    // A product is below 4 times its power of two, and the incoming sum is
    // below twice its own.
    int bits = unit.fraction +
               static_cast<int>(llvm::Log2_32_Ceil(4 * unit.terms + 2));
    FloatType exact = bits <= 24 ? FloatType(b.getF32Type()) : b.getF64Type();
    auto inExact = [&](Num x) { return x.cast<arith::SIToFPOp>(exact); };
    if (bits <= 31) {
      totals = llvm::map_to_vector<4>(addProducts(totals, begin, end, scales),
                                      inExact);
    } else {
      totals = llvm::map_to_vector<4>(totals, inExact);
      int64_t length = int64_t{1} << (29 - unit.fraction);
      auto addPart = [&](Num part, ArrayRef<Num> state) {
        Num first = begin + part * length;
        Nums next =
            addProducts(Nums(sums.size(), b.integer(0, 32).splat(lanes())),
                        first, min(first + length, end), scales);
        for (auto [total, earlier] : llvm::zip_equal(next, state))
          total = earlier + inExact(total);
        return next;
      };
      totals = unit.terms <= length
                   ? addPart(b.integer(0), totals)
                   : b.loop(b.integer(0), (end - begin + (length - 1)) / length,
                            totals, addPart);
    }
    int dropped =
        static_cast<int>(exact.getFPMantissaWidth()) - 1 - unit.mantissa;
    for (auto [total, scale] : llvm::zip_equal(totals, scales)) {
      Num inverse = ((254 << 23) - scale.bits()).asFloat();
      total = toFloat((total.bits() & -(int64_t{1} << dropped)).asFloat(), 32) *
              inverse;
    }
    return totals;
  }

  Emitter &b;
  const Unit &unit;
};

} // namespace

Num packExponent(const UnitSum &core, Num factor, int side) {
  Num exponent = core.exponentOf(factor, side) + TileStep::bias;
  exponent = select(isFinite(factor), exponent, exponent.like(notFinite));
  return (exponent | exponent << 16).asFloat();
}

Nums addInUnit(const UnitSum &core, ArrayRef<Num> sums, Num count,
               TileReader read) {
  Emitter &b = count.emitter();
  int terms = core.unit.terms;
  if (core.unit.method == Unit::Truncating)
    return b.loop(b.integer(0), (count + (terms - 1)) / terms, sums,
                  [&](Num step, ArrayRef<Num> state) {
                    return TruncatingStep({core, state, step * terms,
                                           min((step + 1) * terms, count),
                                           read})
                        .run();
                  });
  int atOnce = termsAtOnce(core);
  Num whole = count / atOnce;
  Nums after =
      b.loop(b.integer(0), whole, sums, [&](Num part, ArrayRef<Num> state) {
        return stepOnMatrixCore(
            {core, state, part * atOnce, (part + 1) * atOnce, read});
      });
  return TileStep{core, after, whole * atOnce, count, read}.runEachPlainly();
}

} // namespace rp
