// A task of a dot of integer codes, with any number of rows:
//
//   lay out the rows' records
//   for each panel of columns:
//     for each chunk of depth:
//       unpack the columns         from where they are stored, if it can
//       totals += rows * columns   in register tiles
//     run the epilogue

#include "CodeTask.h"

#include "../Helpers.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

class TiledTask : CodeTask {
public:
  TiledTask(const CodePlan &plan, Task &task) : CodeTask(plan, task) {}

  void emit() {
    allocate();
    forEachRow([&](const Index &row, const Index &local) {
      forEachPart(depth, tile.span, [&](const Index &span, int64_t terms) {
        recordSpan(row, local, span, terms);
      });
    });
    forEachPanel([&](const Panel &panel) { multiplyPanel(panel); });
  }

private:
  void allocate() {
    buffers.factors = words(tile.firstStart() * tile.columns());
    buffers.totals = words(capacity * tile.columns());
    buffers.records = words(chunkCount() * capacity * tile.recordWords());
    // The helper does not read a buffer that the tile has no use for.
    buffers.scales = tile.scales ? allocateLines() : buffers.totals;
    buffers.zeroPoints = tile.hasZeroPoints ? allocateLines() : buffers.totals;
  }

  /// The order in which the tile takes `count` consecutive terms.
  Dims orderOfTerms(int64_t count) const {
    int64_t perWord = 32 / tile.encoding.bits;
    Dims order;
    for (int64_t first = 0; first < count; first += perWord)
      for (int64_t phase = 0; phase < tile.phases(); ++phase)
        for (int64_t term = phase; term < perWord; term += tile.phases())
          order.push_back(first + term);
    return order;
  }

  /// Writes one span of a row's record, with zeros past its `terms` terms.
  void recordSpan(const Index &row, const Index &local, const Index &span,
                  int64_t terms) const {
    int64_t bits = tile.factorBits(),
            lanes = std::gcd(tile.span, 32 * tile.lanes / bits);
    auto [chunk, within] = span.divide(b, tile.spans);
    Index record = (chunk * capacity + local) * tile.recordWords(),
          first = record + within * tile.stepsPerSpan();
    if (terms < tile.span)
      clearLanes(b, tile.lanes, buffers.records, first, tile.stepsPerSpan());
    auto store = [&](const Index &part, int64_t count) {
      Num codes = factorsAt(
          row, span * tile.span + part * lanes + Index::lanes(count), lanes);
      storeLanes(buffers.records,
                 first + part * (lanes * bits / 32) +
                     Index::lanes(lanes * bits / 32),
                 codes.shuffle(orderOfTerms(lanes)).asLanesOf(32));
      return sumOfLanes(codes);
    };
    Num sum = b.loop(
        b.integer(0), b.integer(terms / lanes), b.integer(0, 32),
        [&](Num part, ArrayRef<Num> before) {
          return Nums{before[0] +
                      store(Index::variable(part, terms / lanes - 1), lanes)};
        })[0];
    if (terms % lanes != 0)
      sum = sum + store(terms / lanes, terms % lanes);
    storeLanes(buffers.records, record + within + tile.firstStart(),
               sum * tile.startPerSum());
    if (tile.scales)
      storeLanes(
          buffers.records, record + within + tile.firstScale(),
          product.scalesOf(task.values, rowSide, inBatch, row, span * tile.span)
              .bits());
  }

  /// The sum of signed lanes, as an i32.
  Num sumOfLanes(Num codes) const {
    // One instruction adds up unsigned bytes.
    int64_t bias = codes.width() == 8 ? 128 : 0;
    Num wide = (codes ^ bias).resize(32, /*isSigned=*/bias == 0);
    return b.make<vector::ReductionOp>(vector::CombiningKind::ADD,
                                       wide.value()) -
           bias * codes.lanes();
  }

  /// Fills `lines` with the word that `at` gives for each span of each
  /// column. It reads `each`.
  void fillLines(const Panel &panel, Value lines, Value each,
                 function_ref<Num(const Index &, const Index &)> at) const {
    if (!alongDepth || !tile.scales)
      return b.loop(spanCount(), [&](Num number) {
        Index span = Index::variable(number, spanCount() - 1);
        panels.forEachVector(panel, tile.lanes,
                             [&](const Index &column, const Index &local) {
                               storeLanes(lines, span * tile.columns() + local,
                                          at(column, span));
                             });
      });
    llvm::SaveAndRestore cached(task.values.cacheBytes, int64_t{0});
    llvm::SaveAndRestore<std::optional<int64_t>> ahead(
        task.values.prefetchDistance,
        tile.columns() * countOf(each) /
            (product.batch.size() * product.free[columnSide].size()));
    Value staged = allocateLines();
    forEachColumn(panel, [&](const Index &column, const Index &local) {
      forEachVector(b, spanCount(), tile.lanes, [&](const Index &spans) {
        storeLanes(staged, local * paddedSpans() + spans, at(column, spans));
      });
    });
    transposeLines(staged, lines);
  }

  /// A chunk's bytes in the input. Reading them also prefetches the next panel,
  /// in the order of its addresses, which memory serves fastest.
  StoredColumns inPlace(const Panel &panel, Num chunk, int64_t distance) const {
    Num offset = chunk * (tile.termsPerChunk() / codesPerByte()),
        start = startOf(Index::variable(panel.begin, columns - 1)).emit(b),
        next = select(panel.end < columns.emit(b),
                      start + tile.columns() * distance, start);
    return {task.values.memoryOf(bytes), start + offset, distance,
            next + offset * tile.columns(),
            columns.isMultipleOf(tile.columns()) ? Num() : panels.size(panel)};
  }

  /// For columns that are stored along the depth, but that must be computed.
  void unpackStaged(const Panel &panel, Num chunk, Num pieces) const {
    int64_t length = tile.termsPerChunk() / codesPerByte();
    Value staged = task.allocate(b.getI8Type(), tile.columns() * length).memref;
    llvm::SaveAndRestore cached(task.values.cacheBytes, int64_t{0});
    llvm::SaveAndRestore<std::optional<int64_t>> ahead(
        task.values.prefetchDistance,
        tile.columns() * depth *
            packedBitsOf(product.op->getOperand(columnSide)) / 8);
    Blocking chunks{1, depth / codesPerByte(), 1, length};
    forEachColumn(panel, [&](const Index &column, const Index &local) {
      chunks.forEachVector(
          chunks.block(chunk), std::gcd(length, 4 * tile.lanes),
          [&](const Index &byte, const Index &within) {
            storeLanes(staged, local * length + within, bytesAt(column, byte));
          });
    });
    callTransposeWords(kernel.backend, tile, {staged, b.integer(0), length},
                       pieces, true, buffers.factors);
  }

  /// For columns whose neighbours are stored beside them.
  void unpackAcross(const Panel &panel, Num firstTerm, Num terms) const {
    constexpr int64_t perWord = 4;
    b.loop(b.integer(0), divideUp(terms, perWord), [&](Num number) {
      panels.forEachVector(
          panel, tile.lanes, [&](const Index &column, const Index &local) {
            Num word = b.integer(0, 32);
            for (int64_t byte = 0; byte < perWord; ++byte) {
              Num term = min(firstTerm + number * perWord + byte,
                             b.integer(depth - 1));
              word =
                  word |
                  (codesAt(column, Index::variable(term, depth - 1), 32) & 0xff)
                      << 8 * byte;
            }
            Index place =
                anywhere(number) * (tile.phases() * tile.columns()) + local;
            for (Num step : tile.unpack(word.splat(local.laneCount()))) {
              storeLanes(buffers.factors, place, step);
              place += tile.columns();
            }
          });
    });
  }

  void multiplyChunk(const Panel &panel, Num chunk) const {
    Num first = chunk * tile.termsPerChunk(),
        terms = min(depth - first, b.integer(tile.termsPerChunk())),
        pieces = divideUp(terms, pieceBytes * codesPerByte());
    if (stride)
      callTransposeWords(kernel.backend, tile, inPlace(panel, chunk, *stride),
                         pieces, true, buffers.factors);
    else if (alongDepth)
      unpackStaged(panel, chunk, pieces);
    else
      unpackAcross(panel, first, terms);
    callMultiplyCodes(kernel.backend, tile, buffers,
                      chunk * (capacity * tile.recordWords()), rowCount,
                      chunk * tile.spans, divideUp(terms, tile.span));
  }

  void multiplyPanel(const Panel &panel) const {
    const Quantized &x = product.operands[columnSide];
    if (tile.scales)
      fillLines(panel, buffers.scales, x.scales,
                [&](auto &...place) { return scalesAt(place...); });
    if (tile.hasZeroPoints)
      fillLines(panel, buffers.zeroPoints, x.shifts,
                [&](auto &...place) { return zeroPointsAt(place...); });
    forEachRow([&](const Index &, const Index &row) {
      clearLanes(b, tile.lanes, buffers.totals, row * tile.columns(),
                 tile.columns());
    });
    b.loop(chunkCount(), [&](Num chunk) { multiplyChunk(panel, chunk); });
    finishPanel(panel, buffers.totals);
  }

  CodeBuffers buffers;
};

} // namespace

void emitTiledTask(const CodePlan &plan, Task &task) {
  TiledTask(plan, task).emit();
}

} // namespace rp
