// The kernel of a dot of integer codes, with any number of rows. Each task owns
// a block of the result:
//
//   lay out the rows' records
//   for each panel of columns:
//     for each chunk of depth:
//       unpack the columns         from where they are stored, if it can
//       totals += rows * columns   in register tiles
//     run the epilogue
//
// So with one row, it reads each byte of the matrix once, and nearly in order.

#include "CodePlan.h"

#include "../Helpers.h"
#include "rp/Codegen/Elements/Pointwise.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

class CodeTask : CodePlan {
public:
  CodeTask(const CodePlan &plan, Task &task)
      : CodePlan(plan), task(task), b(task.b) {}

  void emit() {
    Num across = countPanelShares(b), down = countRowShares(b),
        each = divideUp(rows.emit(b), down * tile.rows) * tile.rows,
        share = task.number % across, all = panels.count(b);
    inBatch = Index::below(task.number / (down * across), product.batch.size());
    firstRow = min(task.number / across % down * each, rows.emit(b));
    rowCount = min(each, rows.emit(b) - firstRow);
    allocate();
    forEachRow([&](const Index &row, const Index &local) {
      forEachPart(depth, tile.span, [&](const Index &span, int64_t terms) {
        recordSpan(row, local, span, terms);
      });
    });
    b.loop(all * share / across, all * (share + 1) / across,
           [&](Num panel) { multiplyPanel(panels.block(panel)); });
  }

private:
  using Panel = Blocking::Block;

  Value words(int64_t count) const {
    return task.allocate(b.getI32Type(), count).memref;
  }

  int64_t paddedSpans() const { return roundUp(spanCount(), pieceBytes / 4); }

  /// A line for each span, with a word for each of a panel's columns.
  Value allocateLines() const {
    Value lines = words(paddedSpans() * tile.columns());
    if (!columns.isMultipleOf(tile.columns()))
      clearLanes(b, tile.lanes, lines, 0, paddedSpans() * tile.columns());
    return lines;
  }

  void allocate() {
    buffers.factors = words(tile.firstStart() * tile.columns());
    buffers.totals = words(capacity * tile.columns());
    buffers.records = words(chunkCount() * capacity * tile.recordWords());
    // The helper does not read a buffer that the tile has no use for.
    buffers.scales = tile.scales ? allocateLines() : buffers.totals;
    buffers.zeroPoints = tile.hasZeroPoints ? allocateLines() : buffers.totals;
  }

  /// Calls `body` with each row's position, in the dot and within the task.
  void forEachRow(function_ref<void(const Index &, const Index &)> body) const {
    b.loop(b.integer(0), rowCount, [&](Num row) {
      body(Index::variable(firstRow + row, rows - 1),
           Index::variable(row, capacity - 1));
    });
  }

  /// Cuts `total` into parts of `length`, of which the last may be shorter.
  /// Calls `body` with each one's number and length.
  void forEachPart(int64_t total, int64_t length,
                   function_ref<void(const Index &, int64_t)> body) const {
    b.loop(total / length, [&](Num number) {
      body(Index::variable(number, total / length - 1), length);
    });
    if (total % length != 0)
      body(total / length, total % length);
  }

  Index positionOf(int side, const Index &inFree, const Index &term) const {
    return product.positionOf(b, side, inBatch, inFree, term);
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

  /// Writes one span of a row's record. Past its `terms` terms it has zeros, so
  /// that the columns may hold anything there.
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
      Index term = span * tile.span + part * lanes + Index::lanes(count);
      Num codes =
          task.values
              .codeAt(product.operands[rowSide], positionOf(rowSide, row, term),
                      b.getIntegerType(bits))
              .splat(count);
      if (count < lanes)
        codes = b.concatenate({codes, codes.like(0).splat(lanes - count)});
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
               sum * (tile.hasZeroPoints ? -1 : -tile.encoding.bias));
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

  void
  forEachColumn(const Panel &panel,
                function_ref<void(const Index &, const Index &)> body) const {
    b.loop(panel.begin, panel.end, [&](Num column) {
      body(Index::variable(column, columns - 1),
           Index::variable(column - panel.begin, tile.columns() - 1));
    });
  }

  /// Fills `lines` with the word that `read` gives for each span of each
  /// column. It takes a position among the codes, and reads `each`.
  void fillLines(const Panel &panel, Value lines, Value each,
                 function_ref<Num(const Index &)> read) const {
    auto at = [&](const Index &column, const Index &span) {
      return read(positionOf(columnSide, column, span * tile.span));
    };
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
    callTransposeWords(kernel.backend, tile,
                       {staged, b.integer(0), paddedSpans()},
                       b.integer(paddedSpans() * 4 / pieceBytes), false, lines);
  }

  void fillScalesAndZeroPoints(const Panel &panel) const {
    const Quantized &x = product.operands[columnSide];
    if (tile.scales)
      fillLines(panel, buffers.scales, x.scales, [&](const Index &position) {
        return task.values.atGroups(x.scales, x, position).bits();
      });
    if (tile.hasZeroPoints)
      fillLines(panel, buffers.zeroPoints, x.shifts,
                [&](const Index &position) {
                  return convert(task.values.atGroups(x.shifts, x, position),
                                 elementOf(x.codes), b.getI32Type())
                             .value +
                         tile.encoding.bias;
                });
  }

  /// The columns' codes, before their zero points are taken off.
  Num codesAt(const Index &column, const Index &term, unsigned bits) const {
    return task.values.codeAt({product.op->getOperand(columnSide)},
                              positionOf(columnSide, column, term),
                              b.getIntegerType(bits));
  }

  /// Where a column starts in `bytes`.
  Index startOf(const Index &column) const {
    Index code = inBytes.batch.in(columnSide).at(b, inBatch);
    code += inBytes.free.in(columnSide).at(b, column);
    return code.divide(b, codesPerByte()).first + firstByte;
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

  /// Where the panel's scales are stored, if each span has its own.
  std::optional<InputElement> firstScaleOf(const Panel &panel) const {
    const Quantized &x = product.operands[columnSide];
    if (!tile.scales || countOf(x.scales) * tile.span != countOf(x.codes))
      return std::nullopt;
    Index first =
        positionOf(columnSide, Index::variable(panel.begin, columns - 1), 0);
    return findInput(b, x.scales,
                     task.values.groupAt(
                         x.scales, x, delinearize(b, first, shapeOf(x.codes))));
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
            storeLanes(staged, local * length + within,
                       bytes
                           ? task.values.at(bytes, startOf(column) + byte).value
                           : codesAt(column, byte, 8));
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
        pieces = divideUp(terms, pieceBytes * codesPerByte()),
        record = chunk * (capacity * tile.recordWords()),
        firstSpan = chunk * tile.spans, spans = divideUp(terms, tile.span),
        isAlone = b.boolean(false);
    if (int64_t together = tile.spansInVector();
        stride && depth % (together * tile.span) == 0 &&
        tile.spans % together == 0 &&
        together * tile.spanBytes() % (4 * tile.lanes) == 0) {
      isAlone = rows.emit(b) == 1;
      b.when(isAlone, [&, distance = *stride] {
        StoredColumns source = inPlace(panel, chunk, distance);
        if (std::optional<InputElement> scale = firstScaleOf(panel)) {
          // The next panel's scales are read before its codes, so these are
          // the scales of the panel after that.
          source.scales = task.values.memoryOf(scale->input);
          source.upcomingScale = scale->position.emit(b) +
                                 (firstSpan + 2 * spanCount()) * tile.columns();
        }
        callMultiplyStored(kernel.backend, tile, buffers, source, record,
                           firstSpan, spans);
      });
    }
    b.when(~isAlone, [&] {
      if (stride)
        callTransposeWords(kernel.backend, tile, inPlace(panel, chunk, *stride),
                           pieces, true, buffers.factors);
      else if (alongDepth)
        unpackStaged(panel, chunk, pieces);
      else
        unpackAcross(panel, first, terms);
      callMultiplyCodes(kernel.backend, tile, buffers, record, rowCount,
                        firstSpan, spans);
    });
  }

  void multiplyPanel(const Panel &panel) const {
    fillScalesAndZeroPoints(panel);
    forEachRow([&](const Index &, const Index &row) {
      clearLanes(b, tile.lanes, buffers.totals, row * tile.columns(),
                 tile.columns());
    });
    b.loop(chunkCount(), [&](Num chunk) { multiplyChunk(panel, chunk); });
    forEachRow([&](const Index &row, const Index &line) {
      panels.forEachVector(
          panel, tile.lanes, [&](const Index &column, const Index &local) {
            Num sums =
                loadLanes(b, buffers.totals, line * tile.columns() + local);
            Index inFree[2];
            inFree[rowSide] = row, inFree[columnSide] = column;
            finishSums(kernel, task, product, inBatch, inFree,
                       tile.scales ? sums.asFloat() : sums);
          });
    });
  }

  Task &task;
  Emitter &b;
  CodeBuffers buffers;
  Index inBatch;
  Num firstRow, rowCount;
};

} // namespace

bool emitCodeKernel(Kernel &kernel, Operation *contraction) {
  std::optional<CodePlan> plan = CodePlan::choose(kernel, contraction);
  if (plan)
    kernel.addStep(
        [&](Emitter &b) {
          return b.size(plan->product.batch.size()) * plan->countRowShares(b) *
                 plan->countPanelShares(b);
        },
        [&](Task &task) { CodeTask(*plan, task).emit(); });
  return plan.has_value();
}

} // namespace rp
