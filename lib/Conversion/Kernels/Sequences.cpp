// The sequential parts of scatters, scans and sorts.

#include "Sequences.h"

using namespace mlir;

namespace rp {

Scattering::Scattering(ScatterOp op)
    : op(op), indexing(op.getScatterDimensionNumbers(), op.getInputs().front(),
                       op.getScatterIndices()),
      updateShape(shapeOf(op.getUpdates().front())),
      numberShape(pick(updateShape, indexing.windowNumberDims())),
      windowShape(pick(updateShape, indexing.windowDims)) {
  for (auto [dim, size] : llvm::zip(indexing.operandWindowDims(), windowShape))
    areApart &= size == 1 || !llvm::is_contained(indexing.startDims, dim);
}

void Scattering::forEachWindow(
    Worker &worker,
    function_ref<void(ArrayRef<Index>, const Index &, Num)> body) const {
  foldOver(worker.b, numberShape, {},
           [&](ArrayRef<Index> window, ArrayRef<Element>) {
             auto [start, fits] = worker.values.scatterStart(op, window);
             body(window, start, fits);
             return Elements();
           });
}

Index Scattering::targetOf(Worker &worker, ArrayRef<Index> window,
                           const Index &start, const Index &offset) const {
  return start +
         worker.values.withinWindow(indexing, window,
                                    delinearize(worker.b, offset, windowShape));
}

void Scattering::update(Worker &worker, ArrayRef<Index> window,
                        const Index &start, const Index &offset) const {
  Emitter &b = worker.b;
  ScatterOp scatter = op;
  Dims strides = stridesOf(updateShape);
  Index target = targetOf(worker, window, start, offset);
  Index source =
      Strided(numberShape, pick(strides, indexing.windowNumberDims()))
          .at(b, linearize(window, numberShape));
  source +=
      Strided(windowShape, pick(strides, indexing.windowDims)).at(b, offset);
  Elements arguments;
  for (const Buffer &output : worker.outputs)
    arguments.push_back(output.load(b, target));
  for (Value updates : scatter.getUpdates())
    arguments.push_back(worker.values.at(updates, source));
  for (auto [output, value] :
       llvm::zip(worker.outputs,
                 worker.values.apply(scatter.getBody(), arguments, source)))
    output.store(target, value);
}

void scanLines(Worker &worker, ReduceWindowOp op, const Index &lines) {
  Emitter &b = worker.b;
  Evaluator &values = worker.values;
  Cumulation scan = *getCumulation(op);
  int64_t inner = product(shapeOf(op.getResult(0)).drop_front(scan.axis + 1));
  auto [outer, within] = lines.divide(b, inner);
  auto positionOf = [&](const Index &step) {
    return scanPosition(scan, outer, step, inner) + within;
  };
  auto inOnePass = [&] {
    foldOver(b, scan.length, values.initialValues(op, lines.laneCount()),
             [&](ArrayRef<Index> step, ArrayRef<Element> state) {
               Index index = positionOf(step[0]);
               Elements next = values.combineNext(op, state, index);
               for (auto [output, value] :
                    llvm::zip(worker.outputs, Evaluator::finish(op, next)))
                 output.store(index, value);
               return next;
             });
    return Nums();
  };
  auto windowByWindow = [&] {
    b.loop(scan.length, [&](Num step) {
      Index index = positionOf(Index::variable(step, scan.length - 1));
      for (auto [output, result] : llvm::zip(worker.outputs, op.getResults()))
        output.store(index, values.at(result, index));
    });
    return Nums();
  };
  b.branch(values.ignoresPadding(op), inOnePass, windowByWindow);
}

Merging::Merging(TwinKernel &kernel, Operation *op, int64_t spareWords)
    : kernel(kernel), op(op) {
  auto sort = dyn_cast<SortOp>(op);
  ArrayRef<int64_t> shape = shapeOf(op->getOperand(0));
  int64_t dim = sort ? sort.getSortedDim() : std::ssize(shape) - 1;
  count = product(shape);
  length = shape[dim];
  rows = count / length;
  inner = product(shape.drop_front(dim + 1));
  passes = llvm::Log2_64_Ceil(length);
  kept = shapeOf(op->getResult(0))[dim];
  kernel.workspaceWords = 2 * count + spareWords;
}

Index Merging::elementOfRow(const Index &outer, Num position,
                            const Index &within) const {
  // An interrupted run skips tasks, so the workspace may hold invalid
  // positions.
  position = apply<arith::MinUIOp>(position, position.like(length - 1));
  return (outer * length + Index::variable(position, length - 1)) * inner +
         within;
}

void Merging::addStart() const {
  kernel.addLoop(
      op->getOperand(0),
      [&](Worker &worker, const Index &index) {
        storeLanes(
            worker.workspace, index,
            index.divide(worker.b, length).second.emit(worker.b).resize(32));
      },
      length);
}

Num Merging::pairsPerRow(Num pass) const {
  return ((2 << pass) + (length - 1)) >> (pass + 1);
}

Merging::Pair Merging::pairAt(Num pass, Num row, Num low) const {
  Num width = 1 << pass, middle = min(low + width, low.like(length)),
      high = min(middle + width, low.like(length));
  return {pass, row, low, middle, high, min(high, low + kept)};
}

Num Merging::read(Worker &worker, const Pair &pair, Num place) const {
  // Past the end, any position that was written will do.
  place = select(place < pair.high, place, pair.low);
  return loadLanes(
      worker.b, worker.workspace,
      Index::variable((pair.pass & 1) * count + pair.row * length + place,
                      2 * count));
}

Num Merging::overtakes(Worker &worker, const Pair &pair, Num left,
                       Num right) const {
  auto [outer, within] =
      Index::variable(pair.row, rows - 1).divide(worker.b, inner);
  Index second = elementOfRow(outer, left, within);
  return worker.values.precedes(op, elementOfRow(outer, right, within), second);
}

Nums Merging::merge(Worker &worker, const Pair &pair, Num begin, Num end,
                    ArrayRef<Num> heads) const {
  Num target = (~pair.pass & 1) * count + pair.row * length;
  return worker.b.loop(begin, end, heads, [&](Num next, ArrayRef<Num> now) {
    Num left = read(worker, pair, now[0]), right = read(worker, pair, now[1]);
    Num isFirst = overtakes(worker, pair, left, right);
    Num takeRight = (now[1] < pair.high) & ((now[0] >= pair.middle) | isFirst);
    storeLanes(worker.workspace, Index::variable(target + next, 2 * count),
               select(takeRight, right, left));
    return Nums{now[0] + (~takeRight).resize(64),
                now[1] + takeRight.resize(64)};
  });
}

void Merging::addFinish() const {
  kernel.addLoop(
      op->getResults(),
      [&](Worker &worker, const Index &index) {
        Coordinates place =
            delinearize(worker.b, index, {rows / inner, kept, inner});
        Num position = loadLanes(worker.b, worker.workspace,
                                 (place[0] * inner + place[2]) * length +
                                     place[1] + passes % 2 * count);
        for (auto [output, input] :
             llvm::zip(worker.outputs, op->getOperands()))
          output.store(index,
                       worker.values.at(
                           input, elementOfRow(place[0], position, place[2])));
        if (!isa<SortOp>(op))
          worker.outputs.back().store(index, position);
      },
      0);
}

} // namespace rp
