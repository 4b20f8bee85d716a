// What the kernels for a few rows share, and the choice of a contraction's
// kernel.

#include "FewRows.h"

#include "PackedKernel.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {

FewRows::FewRows(Kernel &kernel, Operation *op)
    : kernel(kernel), product(op), depth(product.depth.size()) {
  // A symbolic side may be short, unless the other is shorter in any case.
  auto sizeOf = [&](int side) {
    return kernel.extent(product.free[side].size()).constant().value_or(32);
  };
  rowSide = sizeOf(1) < sizeOf(0);
  columnSide = 1 - rowSide;
  rows = kernel.extent(product.free[rowSide].size());
  for (Value source = op->getOperand(columnSide); source.getDefiningOp();
       source = source.getDefiningOp()->getOperand(0)) {
    if (auto unpack = source.getDefiningOp<UnpackOp>())
      packedBits = unpack.getFormat().getValue().bits();
    if (packedBits || source.getDefiningOp()->getNumOperands() == 0)
      break;
  }
}

bool FewRows::suits(int64_t most) const {
  // Two symbolic sides are seldom short, so they are not worth a second kernel.
  bool mayBeFew =
      rows.constant()
          ? *rows.constant() <= most
          : kernel.extent(product.free[columnSide].size()).constant() &&
                rows.staticFactor() <= most;
  return mayBeFew && !isa<ConvolutionOp>(product.op) &&
         kernel.extent(depth).constant() &&
         product.depth.innermost(columnSide) ==
             std::pair(depth,
                       contiguousStrideOf(product.op->getOperand(columnSide)));
}

Blocking FewRows::cutColumns(int64_t multiple) const {
  constexpr int64_t mostColumns = 1024, usualRows = 4;
  const Contraction::Axis &axis = product.free[columnSide];
  int64_t width = plannedSize(kernel, axis.size()),
          all = width * kernel.extent(product.batch.size()).staticFactor(),
          tasks = kernel.tasksFor(all * depth *
                                  rows.constant().value_or(usualRows) / 2);
  return Blocking::consecutive(
      kernel.extent(axis.size()), kernel.extent(axis.inResult().runLength()),
      std::min(llvm::divideCeilSigned(all, tasks), mostColumns), multiple);
}

void FewRows::addStep(
    int64_t most, const Blocking &columns,
    function_ref<void(Task &, const Blocking::Block &)> body) {
  auto areFew = [&](Emitter &b) { return rows.emit(b) <= most; };
  llvm::SaveAndRestore<Kernel::Count> only(
      kernel.condition, rows.constant() ? nullptr : Kernel::Count(areFew));
  kernel.addStep(
      [&](Emitter &b) {
        return b.size(product.batch.size()) * columns.count(b);
      },
      [&](Task &task) {
        Num blocks = columns.count(task.b);
        inBatch = Index::below(task.number / blocks, product.batch.size());
        body(task, columns.block(task.number % blocks));
      });
}

void FewRows::prefetchAhead(Task &task, int64_t columns) const {
  // The hardware's prefetcher loses track of so many short lines.
  task.values.cacheBytes = 0;
  task.values.prefetchDistance =
      columns * depth * (packedBits ? packedBits : 8) / 8;
}

void FewRows::finish(Task &task, const Index &row, const Index &columns,
                     Num sums) const {
  Index inFree[2];
  inFree[rowSide] = row, inFree[columnSide] = columns;
  Index index = product.batch.inResult().at(task.b, inBatch);
  for (int side : {0, 1})
    index += product.free[side].inResult().at(task.b, inFree[side]);
  task.values.remember(product.op->getResult(0), index,
                       product.resultOf(task.values, sums, inBatch, inFree));
  task.outputs.front().store(index,
                             task.values.at(kernel.results().front(), index));
}

void emitContractionKernel(Kernel &kernel, Operation *contraction) {
  FewRows few(kernel, contraction);
  int64_t most = isFloat(few.product.plan.sumType) ? emitFloatRowsKernel(few)
                                                   : emitCodeRowsKernel(few);
  if (most > 0 && few.rows.constant())
    return;
  auto areMany = [&](Emitter &b) { return few.rows.emit(b) > most; };
  llvm::SaveAndRestore<Kernel::Count> only(
      kernel.condition, most > 0 ? Kernel::Count(areMany) : nullptr);
  if (!emitPlainDotKernel(kernel))
    PackedKernel(kernel, contraction).emit();
}

} // namespace rp
