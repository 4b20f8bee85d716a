// The evaluator's rules for reductions.

#include "Evaluator.h"

#include "Emit/Rounding.h"

namespace rp {
Elements Evaluator::initialValues(Operation *op, int64_t lanes) {
  return llvm::map_to_vector<2>(
      op->getOperands().take_back(op->getNumResults()),
      [&](Value init) { return at(init, 0).splat(lanes); });
}

Elements Evaluator::combine(Operation *op, ArrayRef<Element> arguments,
                            const Index &step) {
  if (!runsInF32(op))
    return apply(op->getRegion(0), arguments, step);
  Num x = arguments[0].value, y = arguments[1].value;
  return {isa<AddOp>(getSoleCombiner(op->getRegion(0))) ? x + y : x * y};
}

Elements Evaluator::finish(Operation *op, ArrayRef<Element> running) {
  if (!runsInF32(op))
    return Elements(running);
  return {emitConversion(running[0].value,
                         cast<FloatType>(elementOf(op->getResult(0))))};
}

Element Evaluator::reduceRow(ReduceOp op, const Index &row) {
  Value input = op.getInputs().front();
  Type type = getRunningType(op);
  int64_t length = countOf(input) / countOf(op.getResult(0));
  // Two registers of running values hide the latency of combining.
  int64_t lanes = std::min<int64_t>(
      2 * lowering.target.lanes(std::max<int64_t>(bitsOf(type), 32)),
      int64_t{1} << llvm::Log2_64(length));
  Num identity = constantElement(b, getReorderableIdentity(op), type).value;
  auto combine = [&](Num x, Num y) {
    return this->combine(op, {x, y}, 0).front().value;
  };
  auto read = [&](const Index &first, int64_t count) {
    return at(input, row * length + first + Index::lanes(count))
        .value.splat(count);
  };

  Num running = foldOver(b, length / lanes, Element(identity.splat(lanes)),
                         [&](ArrayRef<Index> step, ArrayRef<Element> state) {
                           return Elements{combine(
                               state[0].value, read(step[0] * lanes, lanes))};
                         })[0]
                    .value;
  if (int64_t tail = length % lanes)
    running = combine(running, b.concatenate({read(length - tail, tail),
                                              identity.splat(lanes - tail)}));
  for (int64_t half = lanes / 2; half > 0; half /= 2)
    running = combine(running.slice(0, half), running.slice(half, half));
  return finish(op, Element(combine(at(op.getInitValues().front(), 0).value,
                                    running)))[0];
}

Elements Evaluator::reduceInOrder(ReduceOp op, const Index &index) {
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  Dims strides = stridesOf(shape),
       kept = otherDims(std::ssize(shape), op.getDimensions());
  Dims reduced = otherDims(std::ssize(shape), kept);
  Index first = Strided(pick(shape, kept), pick(strides, kept)).at(b, index);
  Elements totals =
      foldOver(b, pick(shape, reduced), initialValues(op, index.laneCount()),
               [&](ArrayRef<Index> coordinates, ArrayRef<Element> state) {
                 Index position = first;
                 for (auto [coordinate, dim] : llvm::zip(coordinates, reduced))
                   position += coordinate * strides[dim];
                 Elements arguments(state);
                 for (Value input : op.getInputs())
                   arguments.push_back(at(input, position));
                 return combine(op, arguments, position);
               });
  return finish(op, totals);
}

Elements Evaluator::reduceWindow(ReduceWindowOp op, const Index &index) {
  Window window = getWindow(op);
  ArrayRef<int64_t> sizes = op.getWindowDimensions();
  Dims dilations;
  Coordinates origin = delinearize(b, index, shapeOf(op.getResult(0)));
  for (auto [coordinate, dim] : llvm::zip(origin, window)) {
    coordinate = coordinate * dim.stride - dim.low;
    dilations.push_back(dim.baseDilation);
  }
  Elements totals = foldOver(
      b, sizes, initialValues(op, index.laneCount()),
      [&](ArrayRef<Index> offsets, ArrayRef<Element> state) {
        Coordinates coordinates = origin;
        for (auto [coordinate, offset, dim] :
             llvm::zip(coordinates, offsets, window))
          coordinate += offset * dim.windowDilation;
        Elements arguments(state);
        for (auto [input, init] : llvm::zip(op.getInputs(), op.getInitValues()))
          arguments.push_back(
              atOrFill(input, coordinates, dilations, at(init, 0)));
        return combine(op, arguments,
                       index * product(sizes) + linearize(offsets, sizes));
      });
  return finish(op, totals);
}

} // namespace rp
