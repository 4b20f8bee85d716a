// A tensor core's steps on a tile of sums. Each step goes over its terms twice:
//
//   largest = max(exponent of sum, exponent of a + exponent of b)   in i16
//   total   = int(sum * scale) + the sum of int(a * b * scale)      in i32
//
// where scale = 2^(fraction - largest), so the conversion does the unit's
// truncation. A step that comes near either end of f32's range uses
// `UnitSum::step` instead.

#include "UnitSteps.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace rp {
namespace {

/// Packed exponents are biased by this, so that a zero's is 0, as in cleared
/// memory.
constexpr int bias = -UnitSum::noExponent;
/// The packed exponent of an infinity or a NaN. It is out of range even when
/// added to a zero's.
constexpr int notFinite = 8 * bias;
/// Beyond this, four products of a step could overflow an i32.
constexpr int widestFraction = 27;

/// Bitcasts `x` to integer lanes of this width.
Num inLanesOf(Num x, unsigned width) {
  Emitter &b = x.emitter();
  return b.make<vector::BitCastOp>(
      VectorType::get(x.lanes() * x.width() / width, b.getIntegerType(width)),
      x.value());
}

Num powerOfTwo(Num exponent) { return ((exponent + 127) << 23).asFloat(); }

class Step {
public:
  Step(const UnitSum &core, ArrayRef<Num> sums, Num begin, Num end,
       TileReader read)
      : b(begin.emitter()), core(core), unit(core.unit), sums(sums),
        begin(begin), end(end), read(read), lanes(sums.front().lanes()) {}

  Nums run() const {
    if (unit.fraction > widestFraction || core.productBits > 24)
      return runPlainly();
    // Within these exponents, a product that is not truncated to zero is exact
    // in f32, and so are the scales and the result.
    int lowest = unit.fraction - 125, highest = 117;
    Nums largest = largestOfProducts();
    Num worst = b.integer(0, 32).splat(lanes);
    for (auto [exponent, sum] : llvm::zip_equal(largest, sums)) {
      Num isEmpty = (exponent < bias + bias / 2) & (sum == 0.0);
      exponent = max(exponent - 2 * bias, ((sum.bits() >> 23) & 255) - 127);
      exponent = select(isEmpty, exponent.like(0), exponent);
      worst = apply<arith::MaxUIOp>(worst, exponent - lowest);
    }
    return b.branch(
        anyOf(compare(arith::CmpIPredicate::ugt, worst,
                      worst.like(highest - lowest))),
        [&] { return runPlainly(); }, [&] { return addAligned(largest); });
  }

private:
  Nums runPlainly() const {
    Nums next;
    for (auto [number, sum] : llvm::enumerate(sums))
      next.push_back(core.step(sum, begin, end, [&, number = number](Num term) {
        auto [rows, columns] = read(term, 0);
        return std::array{rows[number / columns.size()],
                          columns[number % columns.size()]};
      }));
    return next;
  }

  /// Both halves of a word hold the exponent, so one vector of i16 covers two
  /// vectors of columns.
  Nums largestOfProducts() const {
    Nums none(sums.size() / 2, b.integer(0, 16).splat(2 * lanes));
    Nums pairs = b.loop(begin, end, none, [&](Num term, ArrayRef<Num> state) {
      auto [rows, columns] = read(term, 1);
      Nums both, next;
      for (size_t i = 0; i < columns.size(); i += 2)
        both.push_back(inLanesOf((columns[i].bits() & 0xFFFF) |
                                     (columns[i + 1].bits() & ~0xFFFF),
                                 16));
      for (Num row : rows)
        for (Num column : both)
          next.push_back(max(state[next.size()],
                             inLanesOf(row.splat(lanes), 16) + column));
      return next;
    });
    Nums largest;
    for (Num pair : pairs)
      largest.append({inLanesOf(pair, 32) & 0xFFFF, inLanesOf(pair, 32) >> 16});
    return largest;
  }

  Nums addProducts(ArrayRef<Num> start, Num first, Num last,
                   ArrayRef<Num> scales) const {
    return b.loop(first, last, start, [&](Num term, ArrayRef<Num> state) {
      auto [rows, columns] = read(term, 0);
      Nums next;
      for (Num row : rows)
        for (Num column : columns)
          next.push_back(state[next.size()] +
                         cut(row * column, scales[next.size()]));
      return next;
    });
  }

  Num cut(Num x, Num scale) const {
    return (x * scale).cast<arith::FPToSIOp>(b.getI32Type());
  }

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
            addProducts(Nums(sums.size(), b.integer(0, 32).splat(lanes)), first,
                        min(first + length, end), scales);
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
  const UnitSum &core;
  const Unit &unit;
  ArrayRef<Num> sums;
  Num begin, end;
  TileReader read;
  int64_t lanes;
};

} // namespace

Num packExponent(const UnitSum &core, Num factor, int side) {
  Num exponent = core.exponentOf(factor, side) + bias;
  exponent = select(isFinite(factor), exponent, exponent.like(notFinite));
  return (exponent | exponent << 16).asFloat();
}

Nums addInUnit(const UnitSum &core, ArrayRef<Num> sums, Num count,
               TileReader read) {
  Emitter &b = count.emitter();
  int terms = core.unit.terms;
  return b.loop(b.integer(0), (count + (terms - 1)) / terms, sums,
                [&](Num step, ArrayRef<Num> state) {
                  return Step(core, state, step * terms,
                              min((step + 1) * terms, count), read)
                      .run();
                });
}

} // namespace rp
