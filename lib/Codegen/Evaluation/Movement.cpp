// The evaluator's rules for ops that make or move elements.

#include "rp/Codegen/Evaluation/Evaluator.h"

#include "rp/Codegen/Elements/Pointwise.h"

using namespace mlir;

namespace rp {
namespace {

/// Converts an index of any integer type to i64, saturating if it is too large.
Num asPosition(Num index, Type type) {
  index = index.resize(64, isSigned(type));
  return isSigned(type) ? index
                        : apply<arith::MinUIOp>(index, index.like(INT64_MAX));
}

/// Lane i gets lane i + `shift`, or an undefined value if there is no such
/// lane.
Num shiftLanes(Num x, Num shift) {
  int64_t lanes = x.lanes(),
          padded = static_cast<int64_t>(llvm::PowerOf2Ceil(lanes));
  auto rotated = [&](int64_t by, int64_t count) {
    Dims positions = sequence(padded, by);
    for (int64_t &position : positions)
      position = std::min(position % padded, count - 1);
    return x.shuffle(positions);
  };
  if (lanes != padded)
    x = rotated(0, lanes);
  for (int64_t step = 1; step < padded; step *= 2)
    x = select((shift & step) != 0, rotated(step, padded), x);
  return x.slice(0, lanes);
}

/// Lane i gets lane `positions[i]` + `shift`, or an undefined value if there is
/// no such lane. The positions rise.
Num pickLanes(Num x, Num shift, ArrayRef<int64_t> positions) {
  if (!x.isVector())
    return x;
  Dims widened = sequence(positions.back() + 1);
  for (int64_t &lane : widened)
    lane = std::min(lane, x.lanes() - 1);
  if (std::ssize(widened) > x.lanes())
    x = x.shuffle(widened);
  x = x.emitter().choose(
      shift != 0, [&] { return shiftLanes(x, shift); }, [&] { return x; });
  return std::ssize(positions) == x.lanes() ? x : x.shuffle(positions);
}

/// Clamps a start index so that `size` elements from it lie within `whole`.
Index clampToFit(Num start, int64_t size, int64_t whole) {
  Emitter &b = start.emitter();
  Extent last = Extent::of(b, whole) - Extent::of(b, size);
  return Index::variable(min(last.emit(b), max(b.integer(0), start)), last);
}

/// An offset in an attribute. Unlike a dimension, a symbolic one may be 0.
Index offsetOf(Emitter &b, int64_t number, const Extent &most) {
  if (Extent::of(b, number).constant())
    return number;
  return Index::variable(b.size(std::abs(number)), most) *
         (number < 0 ? -1 : 1);
}

} // namespace

Index startOfView(Emitter &b, Operation *view) {
  Index start;
  ArrayRef<int64_t> shape = shapeOf(view->getOperand(0));
  Dims strides = stridesOf(shape);
  auto extent = [&](int64_t number) { return Extent::of(b, number); };
  if (auto reverse = dyn_cast<ReverseOp>(view))
    for (int64_t dim : reverse.getDimensions())
      start += (extent(shape[dim]) - 1) * extent(strides[dim]);
  if (auto slice = dyn_cast<SliceOp>(view))
    for (auto [first, step, size, whole, stride] :
         llvm::zip(slice.getStartIndices(), slice.getStrides(), shapeOf(slice),
                   shape, strides))
      start += offsetOf(b, first,
                        extent(whole) - 1 - (extent(size) - 1) * extent(step)) *
               extent(stride);
  return start;
}

Strided walkOf(Operation *view) {
  return {shapeOf(view->getResult(0)),
          cast<ViewOpInterface>(view).getViewStrides()};
}

Coordinates Evaluator::clampedStart(Value operand, ValueRange starts,
                                    ArrayRef<int64_t> sizes) {
  Coordinates start;
  for (auto [index, size, whole] : llvm::zip(starts, sizes, shapeOf(operand)))
    start.push_back(size == whole ? Index()
                                  : clampToFit(asPosition(at(index, 0).value,
                                                          elementOf(index)),
                                               size, whole));
  return start;
}

std::pair<Index, Num> Evaluator::scatterStart(ScatterOp op,
                                              ArrayRef<Index> window) {
  Indexing indexing(op.getScatterDimensionNumbers(), op.getInputs().front(),
                    op.getScatterIndices());
  ArrayRef<int64_t> shape = shapeOf(indexing.operand);
  Dims strides = stridesOf(shape), sizes(shape.size(), 1);
  for (auto [dim, from] :
       llvm::zip(indexing.operandWindowDims(), indexing.windowDims))
    sizes[dim] = shapeOf(op.getUpdates().front())[from];
  Index start;
  Num fits = b.boolean(true);
  for (auto [dim, first] :
       llvm::zip(indexing.startDims, windowStart(indexing, window))) {
    Extent last = extent(shape[dim]) - extent(sizes[dim]);
    fits = fits & (first >= 0) & (first <= last.emit(b));
    start += Index::variable(first, last) * extent(strides[dim]);
  }
  return {start, fits};
}

Element Evaluator::atOrFill(Value tensor, Coordinates coordinates,
                            ArrayRef<int64_t> dilations, const Element &fill) {
  ArrayRef<int64_t> shape = shapeOf(tensor);
  if (countOf(tensor) == 0)
    return fill;
  // A branch skips the read when no lane is inside, and a select masks the
  // rest.
  Num anyInside = b.boolean(true), inside = anyInside, shift;
  Dims wanted;
  auto require = [&](Num test) {
    Num &all = test.isVector() ? inside : anyInside;
    all = all & test;
  };
  auto varies = [](const Index &coordinate) { return !coordinate.isUniform(); };
  bool oneDimVaries = llvm::count_if(coordinates, varies) == 1;
  for (auto [coordinate, size, dilation] :
       llvm::zip_equal(coordinates, shape, dilations)) {
    if (dilation > 1) {
      auto [quotient, remainder] = coordinate.divide(b, dilation);
      require(remainder.emit(b) == 0);
      coordinate = quotient;
    }
    if (coordinate.isWithin(extent(size)))
      continue;
    bool isStatic = extent(size).constant().has_value();
    Num position = coordinate.emit(b);
    if (!isStatic)
      position = position.resize(64, /*isSigned=*/true);
    Num end = b.size(size).resize(position.width());
    require(compare(arith::CmpIPredicate::ult, position, end));
    int64_t lanes = coordinate.laneCount(),
            stride = coordinate.stride().value_or(0),
            reach = stride * (lanes - 1) + 1;
    if (lanes == 1) {
      coordinate = Index::below(position, size);
    } else if (oneDimVaries && stride >= 1 && stride <= mostShuffledStride &&
               isStatic && !regionStep) {
      // Read the nearest lanes that are all inside, and move them into place.
      int64_t read = std::min(reach, size);
      Num first = coordinate.first().emit(b),
          nearest = clamp(first, 0, size - read);
      require((first > -reach) & (first < size));
      shift = first - nearest;
      coordinate = Index::variable(nearest, size - read) + Index::lanes(read);
      wanted = everyNth(stride, lanes, 0);
    } else {
      coordinate = Index::below(min(end - 1, max(end.like(0), position)), size);
    }
  }
  return guarded(
      anyInside,
      [&] {
        Element value = at(tensor, linearize(b, coordinates, shape));
        if (shift)
          value = value.map([&](Num x) { return pickLanes(x, shift, wanted); });
        return select(inside, value, fill);
      },
      fill);
}

Nums Evaluator::windowStart(const Indexing &indexing, ArrayRef<Index> window) {
  Coordinates place(window);
  bool hasVectorDim = indexing.indexVectorDim < rankOf(indexing.indices);
  if (hasVectorDim)
    place.insert(place.begin() + indexing.indexVectorDim, Index());
  Nums start;
  for (int64_t component = 0; component < std::ssize(indexing.startDims);
       ++component) {
    if (hasVectorDim)
      place[indexing.indexVectorDim] = component;
    Element index =
        at(indexing.indices, linearize(b, place, shapeOf(indexing.indices)));
    start.push_back(asPosition(index.value, elementOf(indexing.indices)));
  }
  return start;
}

Index Evaluator::withinWindow(const Indexing &indexing, ArrayRef<Index> window,
                              ArrayRef<Index> offsets) {
  Coordinates place(rankOf(indexing.operand));
  for (auto [dim, offset] :
       llvm::zip_equal(indexing.operandWindowDims(), offsets))
    place[dim] = offset;
  for (auto [dim, indexDim] :
       llvm::zip_equal(indexing.operandBatchDims, indexing.indicesBatchDims))
    place[dim] = window[indexDim - (indexDim > indexing.indexVectorDim)];
  return linearize(b, place, shapeOf(indexing.operand));
}

Element Evaluator::compute(GatherOp op, const Index &index) {
  Indexing indexing(op.getDimensionNumbers(), op.getOperand(),
                    op.getStartIndices());
  Coordinates all = delinearize(b, index, shapeOf(op)), window, offsets;
  for (auto [dim, coordinate] : llvm::enumerate(all))
    (llvm::is_contained(indexing.windowDims, dim) ? offsets : window)
        .push_back(coordinate);
  Index position = withinWindow(indexing, window, offsets);
  ArrayRef<int64_t> shape = shapeOf(op.getOperand());
  Dims strides = stridesOf(shape);
  for (auto [dim, start] :
       llvm::zip(indexing.startDims, windowStart(indexing, window)))
    position += clampToFit(start, std::max<int64_t>(op.getSliceSizes()[dim], 1),
                           shape[dim]) *
                extent(strides[dim]);
  return at(op.getOperand(), position);
}

Element Evaluator::compute(BitcastConvertOp op, const Index &index) {
  Value x = op.getOperand();
  Type from = elementOf(x), to = elementOf(op);
  int64_t fromBitCount = bitsOf(from), toBitCount = bitsOf(to);
  if (isComplex(from) && fromBitCount > toBitCount) {
    auto [whole, half] = index.divide(b, 2);
    Element wide = at(x, whole);
    Num bits = select(half.emit(b) == 0, wide.value, wide.imaginary).bits();
    return {bits.resize(32).asFloat(), (bits >> 32).resize(32).asFloat()};
  }
  if (isComplex(from)) {
    auto part = [&](int64_t half) {
      Element narrow = at(x, index * 2 + half);
      return (narrow.value.bits().resize(64) |
              (narrow.imaginary.bits().resize(64) << 32))
          .asFloat();
    };
    return {part(0), part(1)};
  }
  if (fromBitCount > toBitCount) {
    auto [whole, piece] = index.divide(b, fromBitCount / toBitCount);
    Num bits = toBits(at(x, whole), from);
    return fromBits((bits >> (piece * toBitCount).emit(b).resize(fromBitCount))
                        .resize(toBitCount),
                    to);
  }
  Num bits = b.integer(0, toBitCount);
  for (int64_t piece = 0, pieces = toBitCount / fromBitCount; piece < pieces;
       ++piece)
    bits =
        bits | (toBits(at(x, index * pieces + piece), from).resize(toBitCount)
                << piece * fromBitCount);
  return fromBits(bits, to);
}

Element Evaluator::compute(ViewOpInterface op, const Index &index) {
  return at(op->getOperand(0), walkOf(op).at(b, index) + startOfView(b, op));
}

Element Evaluator::compute(DynamicSliceOp op, const Index &index) {
  Value x = op.getOperand();
  Index start = linearize(
      b, clampedStart(x, op.getStartIndices(), op.getSliceSizes()), shapeOf(x));
  return at(x, walkOf(op).at(b, index) + start);
}

Element Evaluator::compute(ConstantOp op, const Index &index) {
  auto values = cast<DenseElementsAttr>(op.getValue());
  return values.isSplat()
             ? constantElement(b, values.getSplatValue<Attribute>(),
                               elementOf(op))
             : loadConstant(values, index);
}

Element Evaluator::compute(FormatOp op, const Index &index) {
  return loadConstant(op.getTable(), index);
}

Element Evaluator::compute(IotaOp op, const Index &index) {
  Dims strides(rankOf(op), 0);
  strides[op.getIotaDimension()] = 1;
  Num position = Strided(shapeOf(op), strides).at(b, index).emit(b);
  return convert(position, position.elementType(), elementOf(op));
}

Element Evaluator::compute(SizeOp op, const Index &) {
  return b.size(op.getNumberAttr().getInt());
}

Element Evaluator::compute(PadOp op, const Index &index) {
  Coordinates coordinates = delinearize(b, index, shapeOf(op));
  Dims dilations(rankOf(op), 1);
  for (auto [dim, coordinate] : llvm::enumerate(coordinates)) {
    coordinate += offsetOf(b, -op.getEdgePaddingLow()[dim], maxElements);
    dilations[dim] += op.getInteriorPadding()[dim];
  }
  return atOrFill(op.getOperand(), coordinates, dilations,
                  at(op.getPaddingValue(), 0));
}

Element Evaluator::compute(ConcatenateOp op, const Index &index) {
  Coordinates coordinates = delinearize(b, index, shapeOf(op));
  Element value = zeroElement(b, elementOf(op));
  for (Value input : op.getInputs()) {
    value = atOrFill(input, coordinates, Dims(rankOf(op), 1), value);
    coordinates[op.getDimension()] +=
        -extent(shapeOf(input)[op.getDimension()]);
  }
  return value;
}

} // namespace rp
