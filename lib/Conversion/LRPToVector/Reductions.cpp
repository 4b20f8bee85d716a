// The evaluator's rules for reductions.

#include "Evaluator.h"

namespace rp {
namespace {

Elements initialValues(Evaluator &values, ValueRange inits, int64_t lanes) {
  return llvm::map_to_vector<2>(
      inits, [&](Value init) { return values.at(init, 0).splat(lanes); });
}

} // namespace

Element Evaluator::reduceRow(ReduceOp op, const Index &row) {
  Value input = op.getInputs().front();
  Type type = elementOf(input);
  int64_t length = countOf(input) / countOf(op.getResult(0));
  // Two registers of running values hide the latency of combining.
  int64_t lanes = std::min<int64_t>(
      2 * lowering.target.lanes(std::max<int64_t>(bitsOf(type), 32)),
      int64_t{1} << llvm::Log2_64(length));
  Num identity = constantElement(b, getReorderableIdentity(op), type).value;
  auto combine = [&](Num x, Num y) {
    return apply(op.getBody(), {x, y}, 0).front().value;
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
  return combine(at(op.getInitValues().front(), 0).value, running);
}

Elements Evaluator::reduceInOrder(ReduceOp op, const Index &index) {
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  Dims strides = stridesOf(shape),
       kept = otherDims(std::ssize(shape), op.getDimensions());
  Dims reduced = otherDims(std::ssize(shape), kept);
  Index first = Strided(pick(shape, kept), pick(strides, kept)).at(b, index);
  return foldOver(b, pick(shape, reduced),
                  initialValues(*this, op.getInitValues(), index.laneCount()),
                  [&](ArrayRef<Index> coordinates, ArrayRef<Element> state) {
                    Index position = first;
                    for (auto [coordinate, dim] :
                         llvm::zip(coordinates, reduced))
                      position += coordinate * strides[dim];
                    Elements arguments(state);
                    for (Value input : op.getInputs())
                      arguments.push_back(at(input, position));
                    return apply(op.getBody(), arguments, position);
                  });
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
  return foldOver(
      b, sizes, initialValues(*this, op.getInitValues(), index.laneCount()),
      [&](ArrayRef<Index> offsets, ArrayRef<Element> state) {
        Coordinates coordinates = origin;
        for (auto [coordinate, offset, dim] :
             llvm::zip(coordinates, offsets, window))
          coordinate += offset * dim.windowDilation;
        Elements arguments(state);
        for (auto [input, init] : llvm::zip(op.getInputs(), op.getInitValues()))
          arguments.push_back(
              atOrFill(input, coordinates, dilations, at(init, 0)));
        return apply(op.getBody(), arguments,
                     index * product(sizes) + linearize(offsets, sizes));
      });
}

} // namespace rp
