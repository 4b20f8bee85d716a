// A bottom-up merge sort of each row's positions, between the two halves of the
// workspace. It is stable, and stays in bounds whatever the comparator answers.

#include "Kernel.h"

using namespace mlir;

namespace rp {

void emitSortKernel(Kernel &kernel, Operation *op) {
  auto sort = dyn_cast<SortOp>(op);
  Value keys = op->getOperand(0);
  ArrayRef<int64_t> shape = shapeOf(keys);
  int64_t dim = sort ? sort.getSortedDim() : std::ssize(shape) - 1;
  int64_t count = countOf(keys), length = shape[dim], rows = count / length;
  int64_t inner = product(shape.drop_front(dim + 1));
  // Of each sorted run, only as many as the result has can matter.
  int64_t kept = shapeOf(op->getResult(0))[dim];
  kernel.workspaceWords = 2 * count;
  auto anywhere = [&](Num position) {
    return Index::variable(position, 2 * count);
  };
  auto elementOfRow = [&](const Index &outer, Num position,
                          const Index &within) {
    // A run that is being stopped skips tasks, and leaves any positions behind.
    position = apply<arith::MinUIOp>(position, position.like(length - 1));
    return (outer * length + Index::variable(position, length - 1)) * inner +
           within;
  };

  kernel.addLoop(
      keys,
      [&](Task &task, const Index &index) {
        storeLanes(task.workspace, index,
                   index.divide(task.b, length).second.emit(task.b).resize(32));
      },
      length);

  int64_t passes = llvm::Log2_64_Ceil(length),
          tasks = kernel.tasksFor(64 * count);
  if (passes > 0)
    kernel.addStep(
        tasks,
        [&](Task &task) {
          Emitter &b = task.b;
          Num width = 1 << task.argument, from = (task.argument & 1) * count,
              to = count - from;
          Num perRow = (width * 2 + (length - 1)) / (width * 2),
              merges = perRow * rows;
          b.loop(merges * task.number / tasks,
                 merges * (task.number + 1) / tasks, [&](Num merge) {
                   Num row = merge / perRow, base = row * length,
                       low = merge % perRow * width * 2;
                   Num middle = min(low + width, b.integer(length)),
                       high = min(middle + width, b.integer(length));
                   auto [outer, within] =
                       Index::variable(row, rows - 1).divide(b, inner);
                   b.loop(low, min(high, low + kept), {low, middle},
                          [&](Num next, ArrayRef<Num> heads) {
                            // Past the end, any position that was written will
                            // do.
                            auto head = [&](Num at) {
                              return loadLanes(
                                  b, task.workspace,
                                  anywhere(from + base +
                                           select(at < high, at, low)));
                            };
                            Num left = head(heads[0]), right = head(heads[1]);
                            Index second = elementOfRow(outer, left, within);
                            Num precedes = task.values.precedes(
                                op, elementOfRow(outer, right, within), second);
                            Num takeRight = (heads[1] < high) &
                                            ((heads[0] >= middle) | precedes);
                            storeLanes(task.workspace,
                                       anywhere(to + base + next),
                                       select(takeRight, right, left));
                            return Nums{heads[0] + (~takeRight).resize(64),
                                        heads[1] + takeRight.resize(64)};
                          });
                 });
        },
        sequence(passes));

  kernel.addLoop(op->getResults(), [&](Task &task, const Index &index) {
    Coordinates place = delinearize(task.b, index, {rows / inner, kept, inner});
    Num position = loadLanes(task.b, task.workspace,
                             (place[0] * inner + place[2]) * length + place[1] +
                                 passes % 2 * count);
    for (auto [output, input] : llvm::zip(task.outputs, op->getOperands()))
      output.store(index, task.values.at(input, elementOfRow(place[0], position,
                                                             place[2])));
    if (!sort)
      task.outputs.back().store(index, position);
  });
}

} // namespace rp
