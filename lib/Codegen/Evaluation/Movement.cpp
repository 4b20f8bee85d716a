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

/// Evenly spaced lanes along a padded line. They are read as the nearest
/// consecutive elements that are all inside, and then moved into place.
class NearestElements {
public:
  static bool suit(const Index &coordinate) {
    int64_t stride = coordinate.stride().value_or(0);
    return coordinate.laneCount() > 1 && stride >= 1 &&
           stride <= mostShuffledStride;
  }

  /// The line has `size` elements, which lie `dilation` positions apart.
  NearestElements(Emitter &b, const Index &coordinate, int64_t size,
                  int64_t dilation)
      : dilation(dilation), lanes(everyNth(coordinate.stride().value_or(1),
                                           coordinate.laneCount(), 0)) {
    int64_t reach = lanes.back() + 1,
            count =
                std::min(llvm::divideCeilSigned(reach - 1, dilation) + 1, size);
    Num first = coordinate.first().emit(b),
        nearest = clamp(first, 0, (size - count) * dilation) / dilation;
    meetsLine = (first > -reach) & (first < size * dilation);
    shift = first - nearest * dilation;
    elements = Index::variable(nearest, size - count) + Index::lanes(count);
  }

  /// A lane that falls on no element gets an undefined value.
  Num place(Num read) const {
    if (!read.isVector())
      return read;
    Dims spread =
        sequence(std::max(lanes.back(), (read.lanes() - 1) * dilation) + 1);
    for (int64_t &lane : spread)
      lane = std::min(lane / dilation, read.lanes() - 1);
    Num x = std::ssize(spread) > read.lanes() ? read.shuffle(spread) : read;
    x = x.emitter().choose(
        shift != 0, [&] { return shiftLanes(x, shift); }, [&] { return x; });
    return std::ssize(lanes) == x.lanes() ? x : x.shuffle(lanes);
  }

  Index elements;
  /// Whether any lane lies between the line's ends.
  Num meetsLine;

private:
  int64_t dilation;
  Dims lanes;
  Num shift;
};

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
  Num anyInside = b.boolean(true), inside = anyInside;
  std::optional<NearestElements> nearest;
  auto require = [&](Num test) {
    Num &all = test.isVector() ? inside : anyInside;
    all = all & test;
  };
  auto varies = [](const Index &coordinate) { return !coordinate.isUniform(); };
  bool oneDimVaries = llvm::count_if(coordinates, varies) == 1;
  for (auto [coordinate, size, dilation] :
       llvm::zip_equal(coordinates, shape, dilations)) {
    Index dilated = coordinate;
    if (dilation > 1) {
      auto [quotient, remainder] = coordinate.divide(b, dilation);
      require(remainder.emit(b) == 0);
      coordinate = quotient;
    }
    bool isStatic = extent(size).constant().has_value(),
         isWithin = coordinate.isWithin(extent(size));
    if (isWithin && coordinate.stride())
      continue;
    Num position = coordinate.emit(b);
    if (!isStatic)
      position = position.resize(64, /*isSigned=*/true);
    Num end = b.size(size).resize(position.width());
    if (!isWithin)
      require(compare(arith::CmpIPredicate::ult, position, end));
    if (oneDimVaries && isStatic && !regionStep &&
        dilation <= mostShuffledStride && NearestElements::suit(dilated)) {
      nearest.emplace(b, dilated, size, dilation);
      require(nearest->meetsLine);
      coordinate = nearest->elements;
    } else if (!isWithin) {
      coordinate = Index::below(position.isVector()
                                    ? min(end - 1, max(end.like(0), position))
                                    : position,
                                size);
    }
  }
  return guarded(
      anyInside,
      [&] {
        Element value = at(tensor, linearize(b, coordinates, shape));
        if (nearest)
          value = value.map([&](Num x) { return nearest->place(x); });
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
