// The sequential parts of scatters, scans and sorts.

#include "Sequences.h"

#include "rp/Dialect/RP/Order.h"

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
          .at(b, linearize(b, window, numberShape));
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
  auto [outer, within] = lines.divide(b, Extent::of(b, inner));
  auto positionOf = [&](const Index &step) {
    return scanPosition(b, scan, outer, step, inner) + within;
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
  b.branch(isExactScan(op) ? b.boolean(true) : values.ignoresPadding(op),
           inOnePass, windowByWindow);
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

Num Merging::countPasses(Emitter &b) const {
  return Extent::of(b, length).constant()
             ? b.integer(passes)
             : 64 - apply<math::CountLeadingZerosOp>(b.size(length) - 1);
}

Index Merging::elementOfRow(const Index &outer, Num position,
                            const Index &within) const {
  Emitter &b = position.emitter();
  // An interrupted run skips tasks, so the workspace may hold invalid
  // positions.
  position = apply<arith::MinUIOp>(
      position, (b.size(length) - 1).resize(position.width()));
  return linearize(b, {outer, Index::below(position, length), within},
                   {rows / inner, length, inner});
}

Index Merging::placeOf(Num pass, Num offset) const {
  return Index::below((pass & 1) * pass.emitter().size(count) + offset,
                      2 * count);
}

void Merging::addStart() const {
  kernel.addLoop(
      op->getOperand(0),
      [&](Worker &worker, const Index &index) {
        Emitter &b = worker.b;
        storeLanes(
            worker.workspace, index,
            index.divide(b, Extent::of(b, length)).second.emit(b).resize(32));
      },
      length);
}

Num Merging::pairsPerRow(Num pass) const {
  return ((2 << pass) + (pass.emitter().size(length) - 1)) >> (pass + 1);
}

Merging::Pair Merging::pairAt(Num pass, Num row, Num low) const {
  Emitter &b = pass.emitter();
  Num width = 1 << pass, middle = min(low + width, b.size(length)),
      high = min(middle + width, b.size(length));
  return {pass, row, low, middle, high, min(high, low + b.size(kept))};
}

Num Merging::read(Worker &worker, const Pair &pair, Num place) const {
  // Past the end, any position that was written will do.
  place = select(place < pair.high, place, pair.low);
  return loadLanes(
      worker.b, worker.workspace,
      placeOf(pair.pass, pair.row * worker.b.size(length) + place));
}

Num Merging::overtakes(Worker &worker, const Pair &pair, Num left,
                       Num right) const {
  auto [outer, within] = Index::below(pair.row, rows)
                             .divide(worker.b, Extent::of(worker.b, inner));
  Index second = elementOfRow(outer, left, within);
  return worker.values.precedes(op, elementOfRow(outer, right, within), second);
}

Nums Merging::merge(Worker &worker, const Pair &pair, Num begin, Num end,
                    ArrayRef<Num> heads) const {
  Num target = pair.row * worker.b.size(length);
  return worker.b.loop(begin, end, heads, [&](Num next, ArrayRef<Num> now) {
    Num left = read(worker, pair, now[0]), right = read(worker, pair, now[1]);
    Num isFirst = overtakes(worker, pair, left, right);
    Num takeRight = (now[1] < pair.high) & ((now[0] >= pair.middle) | isFirst);
    storeLanes(worker.workspace, placeOf(~pair.pass, target + next),
               select(takeRight, right, left));
    return Nums{now[0] + (~takeRight).resize(64),
                now[1] + takeRight.resize(64)};
  });
}

void Merging::addFinish() const {
  kernel.addLoop(
      op->getResults(),
      [&](Worker &worker, const Index &index) {
        Emitter &b = worker.b;
        Coordinates place = delinearize(b, index, {rows / inner, kept, inner});
        Num position =
            loadLanes(b, worker.workspace,
                      placeOf(countPasses(b), b.integer(0)) +
                          linearize(b, {place[0], place[2], place[1]},
                                    {rows / inner, inner, length}));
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
