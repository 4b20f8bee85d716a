// The helpers that all dots of integer codes in a module share.

#include "CodeTile.h"

#include "../Helpers.h"
#include "rp/Codegen/Elements/Products.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

using Method = CodeTile::Method;

/// Adds one step to `sum`, which is in i16s for `bytePairs`, and may be null.
Num addStep(const CodeTile &tile, Num sum, Num row, Num columns) {
  auto bits = static_cast<unsigned>(tile.factorBits());
  Num left = row.asLanesOf(bits), right = columns.asLanesOf(bits);
  bool isWide = tile.lanes == 16;
  if (tile.method == Method::bytes)
    return callIntrinsic(
        isWide ? "llvm.x86.avx512.vpdpbusd.512"
               : "llvm.x86.avx512.vpdpbusd.256",
        row.value().getType(),
        {sum ? sum : row.like(0).splat(tile.lanes), right, left});
  Num products =
      tile.method == Method::halves
          ? addPairsOfProducts(left, right)
          : callIntrinsic(
                isWide ? "llvm.x86.avx512.pmaddubs.w.512"
                       : "llvm.x86.avx2.pmadd.ub.sw",
                VectorType::get(2 * tile.lanes, row.emitter().getI16Type()),
                {right, left});
  return sum ? sum + products : products;
}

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
          sum = addStep(tile, sum, left, factors);
        }
      }
    }
    if (startsAnew)
      for (auto [sum, wide] : llvm::zip(sums, before))
        sum =
            wide +
            (areNarrow ? addPairsOfProducts(sum, sum.like(1).splat(sum.lanes()))
                       : sum);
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
        Num sum = sums[row * tile.vectors + vector],
            total = loadLanes(b, buffers.totals, place);
        if (tile.scales)
          sum = scaleSum(sum, scale, scales[vector], tile.areDoubled);
        storeLanes(buffers.totals, place,
                   tile.scales ? (total.asFloat() + sum).bits() : total + sum);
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

/// Turns four words of each column into four vectors with a word of each.
Nums transposePieces(ArrayRef<Num> columns) {
  Emitter &b = columns.front().emitter();
  Nums lines;
  for (size_t line = 0; line < 4; ++line) {
    Nums parts;
    for (size_t lane = line; lane < columns.size(); lane += 4)
      parts.push_back(columns[lane]);
    lines.push_back(keepShuffle(b.concatenate(parts)));
  }
  transposeQuads(lines);
  return lines;
}

std::string nameOf(const CodeTile &tile) {
  const Encoding &code = tile.encoding;
  return llvm::formatv("{0}{1}_bias{2}_to{3}", code.isFloat ? "f" : "i",
                       code.bits, code.bias, tile.factorBits());
}

} // namespace

Nums CodeTile::unpack(Num words) const {
  int64_t mask = (1 << encoding.bits) - 1;
  Nums steps;
  for (int64_t phase = 0; phase < phases(); ++phase) {
    Num codes = (words >> phase * encoding.bits).asLanesOf(factorBits());
    if (encoding.isFloat)
      codes = doubledCode(codes & mask) + encoding.bias;
    else if (2 * encoding.bias == mask + 1)
      codes = (codes ^ encoding.bias) & mask;
    else
      codes = (codes + encoding.bias) & mask;
    steps.push_back(codes.asLanesOf(32));
  }
  return steps;
}

void callMultiplyCodes(CpuBackend &backend, const CodeTile &tile,
                       const CodeBuffers &buffers, Num firstRecord, Num rows,
                       Num firstSpan, Num spans) {
  std::string name = llvm::formatv(
      "multiply_codes{0}_{1}x{2}_{3}x{4}_{5}_{6}{7}{8}",
      static_cast<int>(tile.method), tile.rows, tile.columns(), tile.spans,
      tile.span, tile.stepsTogether, tile.scales ? "scaled" : "plain",
      tile.hasZeroPoints ? "_shifted" : "", tile.areDoubled ? "_doubled" : "");
  callHelper(
      rows.emitter(), backend, name,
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

void callTransposeWords(CpuBackend &backend, const CodeTile &tile,
                        const StoredColumns &source, Num pieces, bool areCodes,
                        Value target) {
  Emitter &caller = pieces.emitter();
  Type element = elementOf(source.memory);
  int64_t length = pieceBytes / bytesOf(element),
          phases = areCodes ? tile.phases() : 1;
  std::string name = llvm::formatv(
      "transpose_{0}_{1}_{2}x{3}{4}{5}", element,
      areCodes ? nameOf(tile) : "words", tile.columns(), source.stride,
      source.end ? "_partly" : "", source.upcoming ? "_fetching" : "");
  auto build = [&](Emitter &b, ValueRange own, ArrayRef<Num> n) {
    // Moves one piece of each column, or as many as a vector holds.
    auto move = [&](Num vector, Num piece, int64_t count) {
      if (source.upcoming)
        Buffer{own[0], element}.prefetch(
            b,
            anywhere(n[2] + (vector * n[1] + piece) * (tile.lanes * length)) +
                Index::lanes(count * tile.lanes * length),
            0);
      Index first = anywhere(vector) * tile.lanes;
      Nums lines;
      for (int64_t lane = 0; lane < tile.lanes; ++lane) {
        Index column = first + lane;
        if (source.end)
          column = anywhere(min(column.emit(b), n[3] - 1));
        lines.push_back(loadLanes(b, own[0],
                                  anywhere(n[0] + piece * length) +
                                      column * source.stride +
                                      Index::lanes(count * length))
                            .asLanesOf(32));
      }
      if (count == 1)
        lines = transposePieces(lines);
      else
        transposeSquare(b, lines);
      Index place = anywhere(piece) * (4 * phases * tile.columns()) + first +
                    Index::lanes(tile.lanes);
      for (Num words : lines)
        for (Num step : areCodes ? tile.unpack(words) : Nums{words}) {
          storeLanes(own[1], place, step);
          place += tile.columns();
        }
    };
    // Columns a power of two apart evict each other from the L1 cache, so it
    // pays to read whole lines.
    int64_t most = tile.lanes / 4;
    Num squares = n[1] / most;
    b.loop(tile.vectors, [&](Num vector) {
      b.loop(b.integer(0), squares,
             [&](Num square) { move(vector, square * most, most); });
      b.loop(squares * most, n[1], [&](Num piece) { move(vector, piece, 1); });
    });
  };
  auto orZero = [&](Num x) { return x ? x : caller.integer(0); };
  callHelper(
      caller, backend, name, {source.memory, target},
      {source.first, pieces, orZero(source.upcoming), orZero(source.end)},
      build);
}

} // namespace rp
