// Kernels that write some elements of their result, not each one in turn.

#include "Kernel.h"

using namespace mlir;

namespace rp {
namespace {

/// Fills each result with the tensor that it starts from, unless it holds that.
void startFrom(Kernel &kernel, ValueRange tensors) {
  for (auto [number, tensor] : llvm::enumerate(tensors))
    if (!kernel.isInPlace(tensor, number))
      kernel.addLoop(tensor, [&](Task &task, const Index &index) {
        task.outputs[number].store(index, task.values.at(tensor, index));
      });
}

} // namespace

void emitUpdateKernel(Kernel &kernel, DynamicUpdateSliceOp op) {
  startFrom(kernel, op.getOperand());
  Value update = op.getUpdate();
  Strided place(shapeOf(update), stridesOf(shapeOf(op)));
  kernel.addLoop(
      update,
      [&](Task &task, const Index &index) {
        Index start = linearize(task.values.clampedStart(op.getOperand(),
                                                         op.getStartIndices(),
                                                         shapeOf(update)),
                                shapeOf(op));
        Element value = task.values.at(update, index);
        task.outputs.front().store(start + place.at(task.b, index), value);
      },
      place.runLength());
}

void emitScatterKernel(Kernel &kernel, ScatterOp op) {
  startFrom(kernel, op.getInputs());
  Indexing indexing(op.getScatterDimensionNumbers(), op.getInputs().front(),
                    op.getScatterIndices());
  ArrayRef<int64_t> shape = shapeOf(indexing.operand),
                    updateShape = shapeOf(op.getUpdates().front());
  if (product(updateShape) == 0)
    return;
  Dims updateStrides = stridesOf(updateShape);
  Dims numberDims = indexing.windowNumberDims(),
       windowShape = pick(updateShape, indexing.windowDims);
  Dims extent(shape.size(), 1);
  for (auto [dim, size] : llvm::zip(indexing.operandWindowDims(), windowShape))
    extent[dim] = size;
  int64_t windowSize = product(windowShape),
          run = windowShape.empty() ? 1 : windowShape.back();
  Strided numberInUpdates(pick(updateShape, numberDims),
                          pick(updateStrides, numberDims));
  Strided offsetInUpdates(windowShape,
                          pick(updateStrides, indexing.windowDims));

  // If windows are either the same or apart, each task can take those that
  // start in its part of the operand, and so keep their order.
  bool apart = llvm::all_of(indexing.startDims,
                            [&](int64_t dim) { return extent[dim] == 1; });
  int64_t tasks = apart && windowSize >= 16
                      ? std::min(kernel.tasksFor(4 * product(updateShape)),
                                 kernel.lowering.target.threads)
                      : 1;

  kernel.addStep(tasks, [&](Task &task) {
    Emitter &b = task.b;
    foldOver(
        b, pick(updateShape, numberDims), {},
        [&](ArrayRef<Index> window, ArrayRef<Element>) {
          auto [start, wanted] = task.values.scatterStart(op, window);
          if (tasks > 1) {
            Index corner =
                start + task.values.withinWindow(
                            indexing, window, Coordinates(windowShape.size()));
            wanted = wanted & (corner.emit(b) / llvm::divideCeilSigned(
                                                    product(shape), tasks) ==
                               task.number);
          }
          b.when(wanted, [&] {
            Index firstUpdate = numberInUpdates.at(
                b, linearize(window, pick(updateShape, numberDims)));
            forEachVector(
                b, windowSize, kernel.lanes(),
                [&](const Index &offset) {
                  Index target =
                      start + task.values.withinWindow(
                                  indexing, window,
                                  delinearize(b, offset, windowShape));
                  Index source = firstUpdate + offsetInUpdates.at(b, offset);
                  Elements arguments;
                  for (const Buffer &output : task.outputs)
                    arguments.push_back(output.load(b, target));
                  for (Value updates : op.getUpdates())
                    arguments.push_back(task.values.at(updates, source));
                  for (auto [output, value] : llvm::zip(
                           task.outputs,
                           task.values.apply(op.getBody(), arguments, source)))
                    output.store(target, value);
                },
                run);
          });
          return Elements();
        });
  });
}

void emitSelectAndScatterKernel(Kernel &kernel, SelectAndScatterOp op) {
  Value operand = op.getOperand(), source = op.getSource();
  kernel.addLoop(op->getResults(), [&](Task &task, const Index &index) {
    task.outputs.front().store(index, task.values.at(op.getInitValue(), 0));
  });
  if (countOf(source) == 0)
    return;

  // Windows meet only along the middle dimensions. Tasks share out the leading
  // ones, and vectors run along the trailing ones.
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
  Blocking blocks{
      outer, 1,
      llvm::divideCeilSigned(
          outer, kernel.tasksFor(8 * countOf(source) * product(sizes))),
      1};

  kernel.addStep(blocks.count(), [&](Task &task) {
    Emitter &b = task.b;
    auto scatterOne = [&](const Index &slab, ArrayRef<Index> place,
                          const Index &lanes) {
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
                  Num number = linearize(offsets, sizes).emit(b).resize(32);
                  return unflatten(
                      b.branch(
                          inside,
                          [&] { return flatten(body(index, number, state)); },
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
          (slab * product(counts) + linearize(place, counts)) * inner + lanes;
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
    blocks.forEachVector(
        blocks.block(task.number), 1, [&](const Index &slab, const Index &) {
          foldOver(b, counts, {},
                   [&](ArrayRef<Index> place, ArrayRef<Element>) {
                     forEachVector(b, inner, kernel.lanes(),
                                   [&](const Index &lanes) {
                                     scatterOne(slab, place, lanes);
                                   });
                     return Elements();
                   });
        });
  });
}

} // namespace rp
