// CPU kernels for the ops that update selected elements of their result.

#include "../Kernels/Sequences.h"
#include "Kernel.h"

using namespace mlir;

namespace rp {

void emitScatterKernel(Kernel &kernel, ScatterOp op) {
  startFrom(kernel, op.getInputs());
  Scattering scatter(op);
  int64_t updates = product(scatter.updateShape),
          windowSize = product(scatter.windowShape),
          run = scatter.windowShape.empty() ? 1 : scatter.windowShape.back();
  if (updates == 0)
    return;
  // Each task can take the windows that start in its part of the operand, and
  // so keep their order.
  bool isShared = scatter.areApart && windowSize >= 16;
  auto countTasks = [&](Emitter &b) {
    return isShared ? min(kernel.tasksFor(b, kernel.extent(4 * updates)),
                          b.integer(kernel.backend.target.threads))
                    : b.integer(1);
  };

  kernel.addStep(countTasks, [&](Task &task) {
    Emitter &b = task.b;
    Num part = divideUp(b.size(countOf(op.getResult(0))), task.count);
    scatter.forEachWindow(task, [&](ArrayRef<Index> window, const Index &start,
                                    Num wanted) {
      if (task.count.constant() != 1)
        wanted =
            wanted & (scatter.targetOf(task, window, start, 0).emit(b) / part ==
                      task.number);
      b.when(wanted, [&] {
        forEachVector(
            b, kernel.extent(windowSize), kernel.lanes(),
            [&](const Index &offset) {
              scatter.update(task, window, start, offset);
            },
            kernel.extent(run));
      });
    });
  });
}

void emitSelectAndScatterKernel(Kernel &kernel, SelectAndScatterOp op) {
  Value operand = op.getOperand(), source = op.getSource();
  kernel.addLoop(
      op->getResults(),
      [&](Worker &worker, const Index &index) {
        worker.outputs.front().store(index,
                                     worker.values.at(op.getInitValue(), 0));
      },
      0);
  if (countOf(source) == 0)
    return;

  // Windows overlap only along the middle dimensions. The leading dimensions
  // are divided among tasks, and vectors run along the trailing ones.
  Window all = getWindow(op);
  auto isTrivial = [](const WindowDim &dim) { return dim.isTrivial(); };
  ArrayRef<WindowDim> window = ArrayRef(all).drop_while(isTrivial);
  size_t leading = all.size() - window.size();
  while (!window.empty() && window.back().isTrivial())
    window = window.drop_back();
  auto middleOf = [&](ArrayRef<int64_t> shape) {
    return shape.slice(leading, window.size());
  };
  ArrayRef<int64_t> shape = middleOf(shapeOf(operand)),
                    counts = middleOf(shapeOf(source));
  ArrayRef<int64_t> sizes = middleOf(op.getWindowDimensions());
  int64_t outer = product(shapeOf(operand).take_front(leading));
  int64_t inner = product(shapeOf(operand).drop_front(leading + window.size()));

  kernel.addShares(
      outer, 8 * countOf(source) * product(sizes),
      [&](Task &task, const Index &slab) {
        Emitter &b = task.b;
        auto scatterOne = [&](ArrayRef<Index> place, const Index &lanes) {
          // Folds over the window's elements that are not padding.
          auto scan =
              [&](ArrayRef<Element> initial,
                  function_ref<Elements(const Index &, Num, ArrayRef<Element>)>
                      body) {
                return foldOver(
                    b, sizes, initial,
                    [&](ArrayRef<Index> offsets, ArrayRef<Element> state) {
                      auto [position, inside] =
                          placeInWindow(b, window, shape, place, offsets);
                      Index index =
                          (slab * product(shape) + position) * inner + lanes;
                      Num number =
                          linearize(b, offsets, sizes).emit(b).resize(32);
                      return unflatten(b.branch(
                                           inside,
                                           [&] {
                                             return flatten(
                                                 body(index, number, state));
                                           },
                                           [&] { return flatten(state); }),
                                       state);
                    });
              };
          int64_t count = lanes.laneCount();
          Num chosen =
              scan({zeroElement(b, elementOf(operand)).splat(count),
                    b.integer(-1, 32).splat(count)},
                   [&](const Index &index, Num number, ArrayRef<Element> best) {
                     return task.values.selectBetter(op, best, index, number);
                   })[1]
                  .value;
          Index from =
              (slab * product(counts) + linearize(b, place, counts)) * inner +
              lanes;
          Element sent = task.values.at(source, from);
          scan({}, [&](const Index &index, Num number, ArrayRef<Element>) {
            Element old = task.outputs.front().load(b, index);
            Element combined =
                task.values.apply(op.getScatter(), {old, sent}, from)[0];
            task.outputs.front().store(index,
                                       select(chosen == number, combined, old));
            return Elements();
          });
        };
        foldOver(b, counts, {}, [&](ArrayRef<Index> place, ArrayRef<Element>) {
          forEachVector(b, inner, kernel.lanes(),
                        [&](const Index &lanes) { scatterOne(place, lanes); });
          return Elements();
        });
      });
}

} // namespace rp
