// A cumulative window as one pass along each line: each result is the one
// before it combined with one more element.

#include "Kernel.h"

using namespace mlir;

namespace rp {
namespace {

/// Lanes on different lines read cache lines that may all fall in one set.
constexpr int64_t stridedLanes = 8, shortestRun = 4;

} // namespace

void emitScanKernel(Kernel &kernel, ReduceWindowOp op) {
  Cumulation scan = *getCumulation(op);
  Value first = op.getResult(0);
  int64_t inner = product(shapeOf(first).drop_front(scan.axis + 1)),
          lines = countOf(first) / scan.length;
  bool isContiguous = inner >= shortestRun;
  int64_t lanes = isContiguous ? kernel.lanes() : stridedLanes;
  Blocking blocks = Blocking::consecutive(
      lines, isContiguous ? inner : lines,
      llvm::divideCeilSigned(lines,
                             kernel.tasksFor(kernel.estimateOperations())),
      lanes);

  kernel.addStep(blocks.count(), [&](Task &task) {
    Emitter &b = task.b;
    Evaluator &values = task.values;
    Num runs = values.ignoresPadding(op);
    blocks.forEachVector(
        blocks.block(task.number), lanes,
        [&](const Index &line, const Index &) {
          auto [outer, within] = line.divide(b, inner);
          auto positionOf = [&](const Index &step) {
            return scanPosition(scan, outer, step, inner) + within;
          };
          auto inOnePass = [&] {
            foldOver(b, scan.length, values.initialValues(op, line.laneCount()),
                     [&](ArrayRef<Index> step, ArrayRef<Element> state) {
                       Index index = positionOf(step[0]);
                       Elements next = values.combineNext(op, state, index);
                       for (auto [output, value] : llvm::zip(
                                task.outputs, Evaluator::finish(op, next)))
                         output.store(index, value);
                       return next;
                     });
            return Nums();
          };
          auto windowByWindow = [&] {
            b.loop(scan.length, [&](Num step) {
              Index index = positionOf(Index::variable(step, scan.length - 1));
              for (auto [output, result] :
                   llvm::zip(task.outputs, op.getResults()))
                output.store(index, values.at(result, index));
            });
            return Nums();
          };
          b.branch(runs, inOnePass, windowByWindow);
        });
  });
}

} // namespace rp
