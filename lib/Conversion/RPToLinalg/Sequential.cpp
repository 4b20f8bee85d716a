// Lowers the ops whose elements depend on each other to loops that carry
// tensors.

#include "TensorEvaluator.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace rp {
namespace {

/// Wraps tensors as `Element`s, so that they can pass through loops and
/// branches.
Elements carried(Emitter &b, ValueRange tensors) {
  return llvm::map_to_vector<2>(
      tensors, [&](Value tensor) { return Element(b.wrap(tensor)); });
}

Values tensorsOf(ArrayRef<Element> state) {
  return llvm::map_to_vector<2>(
      state, [](const Element &x) { return x.value.value(); });
}

Elements when(Num condition, ArrayRef<Element> state,
              function_ref<Elements()> then) {
  return unflatten(condition.emitter().branch(
                       condition, [&] { return flatten(then()); },
                       [&] { return flatten(state); }),
                   state);
}

Elements writeEach(TensorEvaluator &values, ArrayRef<Element> tensors,
                   const Index &index, ArrayRef<Element> elements) {
  Values written;
  for (auto [tensor, element] : llvm::zip_equal(tensorsOf(tensors), elements))
    written.push_back(values.write(tensor, index, element));
  return carried(values.b, written);
}

/// Combines `updates` into the tensors at `index`, by `region`.
Elements combineInto(TensorEvaluator &values, ArrayRef<Element> tensors,
                     const Index &index, Region &region, ValueRange updates,
                     const Index &from) {
  Elements arguments;
  for (Value tensor : tensorsOf(tensors))
    arguments.push_back(values.read(tensor, index));
  for (Value update : updates)
    arguments.push_back(values.at(update, from));
  return writeEach(values, tensors, index,
                   values.apply(region, arguments, from));
}

} // namespace

Values lowerUpdate(TensorEvaluator &values, DynamicUpdateSliceOp op) {
  Emitter &b = values.b;
  ArrayRef<int64_t> shape = shapeOf(op.getUpdate());
  SmallVector<OpFoldResult> offsets, sizes,
      strides(shape.size(), b.getIndexAttr(1));
  for (auto [start, size] : llvm::zip(
           values.clampedStart(op.getOperand(), op.getStartIndices(), shape),
           shape)) {
    offsets.push_back(values.asIndex(start.emit(b)));
    sizes.push_back(b.getIndexAttr(size));
  }
  if (countOf(op.getUpdate()) == 0)
    return {op.getOperand()};
  return {tensor::InsertSliceOp::create(b, op.getUpdate(), op.getOperand(),
                                        offsets, sizes, strides)};
}

Values lowerScatter(TensorEvaluator &values, ScatterOp op) {
  Emitter &b = values.b;
  Indexing indexing(op.getScatterDimensionNumbers(), op.getInputs().front(),
                    op.getScatterIndices());
  ArrayRef<int64_t> shape = shapeOf(op.getUpdates().front());
  Dims numberDims = indexing.windowNumberDims();
  return tensorsOf(foldOver(
      b, pick(shape, numberDims), carried(b, op.getInputs()),
      [&](ArrayRef<Index> window, ArrayRef<Element> before) {
        auto [start, fits] = values.scatterStart(op, window);
        return when(fits, before, [&] {
          return foldOver(
              b, pick(shape, indexing.windowDims), before,
              [&](ArrayRef<Index> offsets, ArrayRef<Element> state) {
                Coordinates from(shape.size());
                for (auto [dim, coordinate] :
                     llvm::zip(joined(numberDims, indexing.windowDims),
                               llvm::concat<const Index>(window, offsets)))
                  from[dim] = coordinate;
                return combineInto(
                    values, state,
                    start + values.withinWindow(indexing, window, offsets),
                    op.getBody(), op.getUpdates(), linearize(b, from, shape));
              });
        });
      }));
}

Values lowerSelectAndScatter(TensorEvaluator &values, SelectAndScatterOp op) {
  Emitter &b = values.b;
  Value operand = op.getOperand(), source = op.getSource();
  Window window = getWindow(op);
  Values filled = values.generate(op->getResultTypes(), [&](const Index &) {
    return Elements{values.at(op.getInitValue(), 0)};
  });
  return tensorsOf(foldOver(
      b, shapeOf(source), carried(b, filled),
      [&](ArrayRef<Index> place, ArrayRef<Element> state) {
        // The best element so far, and its position; -1 before there is one.
        Num chosen =
            foldOver(b, op.getWindowDimensions(),
                     {zeroElement(b, elementOf(operand)), b.integer(-1)},
                     [&](ArrayRef<Index> offsets, ArrayRef<Element> best) {
                       auto [index, inside] = placeInWindow(
                           b, window, shapeOf(operand), place, offsets);
                       return when(inside, best, [&] {
                         return values.selectBetter(op, best, index,
                                                    index.emit(b));
                       });
                     })[1]
                .value;
        return when(chosen >= 0, state, [&] {
          return combineInto(
              values, state, Index::variable(chosen, countOf(operand) - 1),
              op.getScatter(), source, linearize(b, place, shapeOf(source)));
        });
      }));
}

Values lowerScan(TensorEvaluator &values, ReduceWindowOp op) {
  Emitter &b = values.b;
  Cumulation scan = *getCumulation(op);
  ArrayRef<int64_t> shape = shapeOf(op.getResult(0));
  int64_t outer = product(shape.take_front(scan.axis)),
          inner = product(shape.drop_front(scan.axis + 1));
  size_t count = op.getNumResults();
  auto scanLine = [&](ArrayRef<Index> line, ArrayRef<Element> tensors) {
    Elements first(tensors);
    first.append(values.initialValues(op, 1));
    Elements last = foldOver(
        b, scan.length, first,
        [&](ArrayRef<Index> step, ArrayRef<Element> state) {
          Index index =
              scanPosition(values.b, scan, line[0], step[0], inner) + line[1];
          Elements running =
              values.combineNext(op, state.drop_front(count), index);
          Elements next = writeEach(values, state.take_front(count), index,
                                    Evaluator::finish(op, running));
          next.append(running);
          return next;
        });
    last.truncate(count);
    return last;
  };
  auto inOnePass = [&] {
    auto empties = llvm::map_to_vector(
        op.getResultTypes(), [&](Type type) { return values.empty(type); });
    return flatten(
        foldOver(b, Dims{outer, inner}, carried(b, empties), scanLine));
  };
  return llvm::map_to_vector<2>(
      b.branch(values.ignoresPadding(op), inOnePass,
               [&] { return flatten(carried(b, values.evaluate())); }),
      [](Num tensor) { return tensor.value(); });
}

/// A bottom-up merge sort of each row's positions, which makes the same
/// comparisons as the CPU's kernel.
Values lowerSort(TensorEvaluator &values) {
  Emitter &b = values.b;
  Operation *op = values.op;
  auto sort = dyn_cast<SortOp>(op);
  ArrayRef<int64_t> shape = shapeOf(op->getOperand(0));
  int64_t dim = sort ? sort.getSortedDim() : std::ssize(shape) - 1,
          length = shape[dim], outer = product(shape.take_front(dim)),
          inner = product(shape.drop_front(dim + 1));
  Type type = RankedTensorType::get({outer, length, inner}, b.getI64Type());
  auto within = [&](ArrayRef<Index> row, Num position) {
    return (row[0] * length + Index::variable(position, length - 1)) * inner +
           row[1];
  };

  Value order =
      values.generate(type, {}, [](ArrayRef<Num> at, ArrayRef<Element>) {
        return Elements{at[1]};
      })[0];
  for (int64_t width = 1; width < length; width *= 2) {
    auto merge = [&](ArrayRef<Index> place, ArrayRef<Element> merged) {
      Num low = place[2].emit(b) * (2 * width),
          middle = min(low + width, b.integer(length)),
          high = min(middle + width, b.integer(length));
      return Elements{b.loop(
          low, high, {merged[0].value, low, middle},
          [&](Num next, ArrayRef<Num> state) {
            auto head = [&](Num at) {
              return values
                  .read(order, within(place, select(at < high, at, low)))
                  .value;
            };
            Num left = head(state[1]), right = head(state[2]);
            Num precedes =
                values.precedes(op, within(place, right), within(place, left));
            Num takesRight =
                (state[2] < high) & ((state[1] >= middle) | precedes);
            Value written = values.write(state[0].value(), within(place, next),
                                         select(takesRight, right, left));
            return Nums{b.wrap(written), state[1] + (~takesRight).resize(64),
                        state[2] + takesRight.resize(64)};
          })[0]};
    };
    order = tensorsOf(foldOver(
        b, Dims{outer, inner, llvm::divideCeilSigned(length, 2 * width)},
        carried(b, values.empty(type)), merge))[0];
  }

  return values.generate(op->getResultTypes(), [&](const Index &index) {
    Coordinates place = delinearize(
                    b, index, {outer, shapeOf(op->getResult(0))[dim], inner}),
                row{place[0], place[2]};
    Num position = values.read(order, within(row, place[1].emit(b))).value;
    Elements results;
    for (Value input : op->getOperands())
      results.push_back(values.at(input, within(row, position)));
    if (!sort)
      results.push_back(position.resize(32));
    return results;
  });
}

} // namespace rp
