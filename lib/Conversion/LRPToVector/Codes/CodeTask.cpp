// How a task of a dot of integer codes finds its share and reads its operands.

#include "CodeTask.h"

#include "../Helpers.h"
#include "rp/Codegen/Elements/Pointwise.h"

using namespace mlir;

namespace rp {

CodeTask::CodeTask(const CodePlan &plan, Task &task)
    : CodePlan(plan), task(task), b(task.b) {
  Num across = countPanelShares(b), down = countRowShares(b);
  inBatch = Index::below(task.number / (down * across), product.batch.size());
  if (rows == 1) {
    firstRow = b.integer(0), rowCount = b.integer(1);
    return;
  }
  Num each = divideUp(rows.emit(b), down * tile.rows) * tile.rows;
  firstRow = min(task.number / across % down * each, rows.emit(b));
  rowCount = min(each, rows.emit(b) - firstRow);
}

void CodeTask::forEachPanel(function_ref<void(const Panel &)> body) const {
  Num across = countPanelShares(b), share = task.number % across,
      all = panels.count(b);
  b.loop(all * share / across, all * (share + 1) / across,
         [&](Num panel) { body(panels.block(panel)); });
}

void CodeTask::forEachColumn(
    const Panel &panel,
    function_ref<void(const Index &, const Index &)> body) const {
  b.loop(panel.begin, panel.end, [&](Num column) {
    body(Index::variable(column, columns - 1),
         Index::variable(column - panel.begin, tile.columns() - 1));
  });
}

void CodeTask::forEachPart(
    int64_t total, int64_t length,
    function_ref<void(const Index &, int64_t)> body) const {
  b.loop(total / length, [&](Num number) {
    body(Index::variable(number, total / length - 1), length);
  });
  if (total % length != 0)
    body(total / length, total % length);
}

Value CodeTask::words(int64_t count) const {
  return task.allocate(b.getI32Type(), count).memref;
}

int64_t CodeTask::paddedSpans() const {
  return roundUp(spanCount(), pieceBytes / 4);
}

Value CodeTask::allocateLines() const {
  Value lines = words(paddedSpans() * tile.columns());
  if (!columns.isMultipleOf(tile.columns()))
    clearLanes(b, tile.lanes, lines, 0, paddedSpans() * tile.columns());
  return lines;
}

void CodeTask::transposeLines(Value source, Value target) const {
  callTransposeWords(kernel.backend, tile,
                     {source, b.integer(0), paddedSpans()},
                     b.integer(paddedSpans() * 4 / pieceBytes), false, target);
}

Index CodeTask::positionOf(int side, const Index &inFree,
                           const Index &term) const {
  return product.positionOf(b, side, inBatch, inFree, term);
}

Num CodeTask::factorsAt(const Index &row, const Index &terms,
                        int64_t lanes) const {
  return withZeros(task.values
                       .codeAt(product.operands[rowSide],
                               positionOf(rowSide, row, terms),
                               b.getIntegerType(tile.factorBits()))
                       .splat(terms.laneCount()),
                   lanes);
}

Num CodeTask::codesAt(const Index &column, const Index &term,
                      unsigned bits) const {
  return task.values.codeAt({product.op->getOperand(columnSide)},
                            positionOf(columnSide, column, term),
                            b.getIntegerType(bits));
}

Index CodeTask::startOf(const Index &column) const {
  Index code = inBytes.batch.in(columnSide).at(b, inBatch);
  code += inBytes.free.in(columnSide).at(b, column);
  return code.divide(b, codesPerByte()).first + firstByte;
}

Num CodeTask::bytesAt(const Index &column, const Index &byte) const {
  return (bytes ? task.values.at(bytes, startOf(column) + byte).value
                : codesAt(column, byte, 8))
      .splat(byte.laneCount());
}

Num CodeTask::scalesAt(const Index &column, const Index &span) const {
  return product
      .scalesOf(task.values, columnSide, inBatch, column, span * tile.span)
      .bits();
}

Num CodeTask::zeroPointsAt(const Index &column, const Index &span) const {
  const Quantized &x = product.operands[columnSide];
  Index position = positionOf(columnSide, column, span * tile.span);
  return convert(task.values.atGroups(x.shifts, x, position),
                 elementOf(x.codes), b.getI32Type())
             .value +
         tile.encoding.bias;
}

void CodeTask::forEachRow(
    function_ref<void(const Index &, const Index &)> body) const {
  b.loop(b.integer(0), rowCount, [&](Num row) {
    body(Index::variable(firstRow + row, rows - 1),
         Index::variable(row, capacity - 1));
  });
}

void CodeTask::finishPanel(const Panel &panel, Value totals) const {
  finishSums(
      kernel, task, product, inBatch, capacity * tile.columns(),
      [&](SumsVisitor visit) {
        forEachRow([&](const Index &row, const Index &line) {
          panels.forEachVector(
              panel, tile.lanes, [&](const Index &column, const Index &local) {
                Index inFree[2], place = line * tile.columns() + local;
                inFree[rowSide] = row, inFree[columnSide] = column;
                Num sums = loadLanes(b, totals, place);
                visit(inFree, place, tile.scales ? sums.asFloat() : sums);
              });
        });
      });
}

} // namespace rp
