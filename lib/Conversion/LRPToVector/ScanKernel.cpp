// A cumulative window as one pass along each line: each result is the one
// before it combined with one more element.

#include "Kernel.h"

namespace rp {
namespace {

/// Lanes on different lines read cache lines that may all fall in one set.
constexpr int64_t stridedLanes = 8, shortestRun = 4;

/// Whether the padding of a window leaves its initial values as they are.
Num ignoresPadding(Evaluator &values, ReduceWindowOp op,
                   ArrayRef<Element> inits) {
  Elements twice(inits);
  llvm::append_range(twice, inits);
  Nums before = flatten(inits), after = flatten(values.combine(op, twice, 0));
  Num same = values.b.boolean(true);
  for (auto [x, y] : llvm::zip_equal(before, after))
    same = same & (x.isFloat() ? x.bits() == y.bits() : x == y);
  return same;
}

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
    Elements inits = values.initialValues(op, 1);
    Num runs = ignoresPadding(values, op, inits);
    blocks.forEachVector(
        blocks.block(task.number), lanes,
        [&](const Index &line, const Index &) {
          auto [outer, within] = line.divide(b, inner);
          auto positionOf = [&](const Index &step) {
            return (outer * scan.length +
                    (scan.isReversed ? Index(scan.length - 1) - step : step)) *
                       inner +
                   within;
          };
          auto inOnePass = [&] {
            foldOver(b, scan.length, values.initialValues(op, line.laneCount()),
                     [&](ArrayRef<Index> step, ArrayRef<Element> state) {
                       Index index = positionOf(step[0]);
                       Elements arguments(state);
                       for (Value input : op.getInputs())
                         arguments.push_back(values.at(input, index));
                       Elements next = values.combine(op, arguments, index);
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
