// The helpers that all dots of integer codes in a module share.

#include "CodeTile.h"

#include "../Helpers.h"
#include "rp/Codegen/Elements/Products.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

using Method = CodeTile::Method;

/// One span of one tile, whose vectors are in row-major order.
struct SpanOfTile {
  Num ofRow(int64_t row, const Index &word) const {
    return loadLanes(b, buffers.records,
                     record + row * tile.recordWords() + word);
  }
  Index placeOf(const Index &line, int64_t vector) const {
    return line * tile.columns() + vector * tile.lanes +
           Index::lanes(tile.lanes);
  }

  Nums start() const {
    Nums sums;
    for (int64_t row = 0; row < rows; ++row) {
      Num first = ofRow(row, span + tile.firstStart()).splat(tile.lanes);
      for (int64_t vector = 0; vector < tile.vectors; ++vector)
        sums.push_back(tile.hasZeroPoints
                           ? first * loadLanes(b, buffers.zeroPoints,
                                               placeOf(inDepth, vector))
                           : first);
    }
    return sums;
  }

  Nums addSteps(const Index &first, ArrayRef<Num> before) const {
    // One row has too few sums to hide their latency, unless each group of
    // steps starts anew.
    bool areNarrow = tile.method == Method::bytePairs,
         startsAnew = areNarrow ||
                      (rows == 1 && tile.stepsPerSpan() > tile.stepsTogether);
    Nums sums = startsAnew ? Nums(before.size()) : Nums(before);
    for (int64_t step = 0; step < tile.stepsTogether; ++step) {
      Nums right;
      for (int64_t vector = 0; vector < tile.vectors; ++vector)
        right.push_back(
            loadLanes(b, buffers.factors, placeOf(first + step, vector)));
      for (int64_t row = 0; row < rows; ++row) {
        Num left = ofRow(row, first + step).splat(tile.lanes);
        for (auto [vector, factors] : llvm::enumerate(right)) {
          Num &sum = sums[row * tile.vectors + vector];
          sum = tile.addStep(sum, left, factors);
        }
      }
    }
    if (startsAnew)
      for (auto [sum, wide] : llvm::zip(sums, before))
        sum = wide + widenSums(sum);
    return sums;
  }

  void addToTotals(ArrayRef<Num> sums) const {
    Nums scales;
    for (int64_t vector = 0; tile.scales && vector < tile.vectors; ++vector)
      scales.push_back(
          loadLanes(b, buffers.scales, placeOf(inDepth, vector)).asFloat());
    for (int64_t row = 0; row < rows; ++row) {
      Num scale = ofRow(row, span + tile.firstScale()).asFloat();
      for (int64_t vector = 0; vector < tile.vectors; ++vector) {
        Index place = placeOf(firstRow + row, vector);
        Num sum = sums[row * tile.vectors + vector];
        if (tile.scales)
          sum = scaleSum(sum, scale, scales[vector], tile.areDoubled).bits();
        storeLanes(buffers.totals, place,
                   tile.addToTotal(loadLanes(b, buffers.totals, place), sum));
      }
    }
  }

  void emit() const {
    addToTotals(b.loop(
        b.integer(0), b.integer(tile.stepsPerSpan() / tile.stepsTogether),
        start(), [&](Num group, ArrayRef<Num> sums) {
          return addSteps(span * tile.stepsPerSpan() +
                              anywhere(group) * tile.stepsTogether,
                          sums);
        }));
  }

  Emitter &b;
  const CodeTile &tile;
  const CodeBuffers &buffers;
  int64_t rows;
  Index firstRow, record;
  /// The span's number within its chunk, and within the whole depth.
  Index span, inDepth;
};

std::string nameOfSums(const CodeTile &tile) {
  return llvm::formatv(
      "{0}_{1}x{2}_{3}x{4}_{5}_{6}{7}{8}", static_cast<int>(tile.method),
      tile.rows, tile.columns(), tile.spans, tile.span, tile.stepsTogether,
      tile.scales ? "scaled" : "plain", tile.hasZeroPoints ? "_shifted" : "",
      tile.areDoubled ? "_doubled" : "");
}

} // namespace

Num CodeTile::addStep(Num sum, Num row, Num columns) const {
  auto bits = static_cast<unsigned>(factorBits());
  Num left = row.asLanesOf(bits), right = columns.asLanesOf(bits);
  bool isWide = lanes == 16;
  if (method == Method::bytes)
    return callIntrinsic(isWide ? "llvm.x86.avx512.vpdpbusd.512"
                                : "llvm.x86.avx512.vpdpbusd.256",
                         row.value().getType(),
                         {sum ? sum : row.like(0).splat(lanes), right, left});
  Num products = method == Method::halves
                     ? addPairsOfProducts(left, right)
                     : callIntrinsic(isWide ? "llvm.x86.avx512.pmaddubs.w.512"
                                            : "llvm.x86.avx2.pmadd.ub.sw",
                                     VectorType::get(
                                         2 * lanes, row.emitter().getI16Type()),
                                     {right, left});
  return sum ? sum + products : products;
}

Num widenSums(Num sums) {
  return sums.width() == 32
             ? sums
             : addPairsOfProducts(sums, sums.like(1).splat(sums.lanes()));
}

std::string CodeTile::nameOfUnpacking() const {
  return llvm::formatv("{0}{1}_bias{2}_to{3}", encoding.isFloat ? "f" : "i",
                       encoding.bits, encoding.bias, factorBits());
}

Nums CodeTile::unpack(Num words) const {
  int64_t mask = (1 << encoding.bits) - 1, bias = encoding.bias;
  // Adding half the range only flips each code's top bit.
  if (!encoding.isFloat && 2 * bias == mask + 1)
    words = words ^
            static_cast<int32_t>(UINT32_MAX / mask * std::exchange(bias, 0));
  Nums steps;
  for (int64_t phase = 0; phase < phases(); ++phase) {
    Num codes = (words >> phase * encoding.bits).asLanesOf(factorBits());
    if (encoding.isFloat)
      codes = doubledCode(codes & mask) + encoding.bias;
    else
      codes = (codes + bias) & mask;
    steps.push_back(codes.asLanesOf(32));
  }
  return steps;
}

void callMultiplyCodes(CpuBackend &backend, const CodeTile &tile,
                       const CodeBuffers &buffers, Num firstRecord, Num rows,
                       Num firstSpan, Num spans) {
  callHelper(
      rows.emitter(), backend, "multiply_codes" + nameOfSums(tile),
      {buffers.records, buffers.factors, buffers.scales, buffers.zeroPoints,
       buffers.totals},
      {firstRecord, rows, firstSpan, spans},
      [&](Emitter &b, ValueRange own, ArrayRef<Num> n) {
        CodeBuffers inner{own[0], own[1], own[2], own[3], own[4]};
        auto multiply = [&](Num first, int64_t count) {
          b.loop(b.integer(0), n[3], [&](Num span) {
            SpanOfTile{b,
                       tile,
                       inner,
                       count,
                       anywhere(first),
                       anywhere(n[0] + first * tile.recordWords()),
                       anywhere(span),
                       anywhere(n[2] + span)}
                .emit();
          });
        };
        Num whole = tile.rows > 1 ? n[1] / tile.rows : b.integer(0);
        b.loop(b.integer(0), whole,
               [&](Num number) { multiply(number * tile.rows, tile.rows); });
        b.loop(whole * tile.rows, n[1], [&](Num row) { multiply(row, 1); });
      });
}

} // namespace rp
