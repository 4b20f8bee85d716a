// The evaluator's rules for ops that make or move elements.

#include "Evaluator.h"

#include "Pointwise.h"
#include "Transforms/KernelKinds.h"

namespace rp {
namespace {

/// An index of any integer type as an i64; one too large for that stays large.
Num asPosition(Num index, Type type) {
  index = index.resize(64, isSigned(type));
  return isSigned(type) ? index
                        : apply<arith::MinUIOp>(index, index.like(INT64_MAX));
}

/// Lane i gets lane i + `shift`, if that is one; the others are undefined.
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

/// Where the walk of a view with a static start begins.
int64_t startOf(Operation *view) {
  ArrayRef<int64_t> shape = shapeOf(view->getOperand(0));
  Dims strides = stridesOf(shape);
  int64_t start = 0;
  if (auto slice = dyn_cast<SliceOp>(view))
    for (auto [first, stride] : llvm::zip(slice.getStartIndices(), strides))
      start += first * stride;
  if (auto reverse = dyn_cast<ReverseOp>(view))
    for (int64_t dim : reverse.getDimensions())
      start += (shape[dim] - 1) * strides[dim];
  return start;
}

} // namespace

Strided walkOf(Operation *view) {
  ArrayRef<int64_t> from = shapeOf(view->getOperand(0)),
                    to = shapeOf(view->getResult(0));
  Dims strides = stridesOf(isa<ReshapeOp>(view) ? to : from);
  if (auto broadcast = dyn_cast<BroadcastInDimOp>(view)) {
    Dims spread(to.size(), 0);
    for (auto [dim, size, stride] :
         llvm::zip(broadcast.getBroadcastDimensions(), from, strides))
      spread[dim] = size == 1 ? 0 : stride;
    strides = spread;
  } else if (auto transpose = dyn_cast<TransposeOp>(view)) {
    strides = pick(strides, transpose.getPermutation());
  } else if (auto slice = dyn_cast<SliceOp>(view)) {
    for (auto [stride, step] : llvm::zip(strides, slice.getStrides()))
      stride *= step;
  } else if (auto reverse = dyn_cast<ReverseOp>(view)) {
    for (int64_t dim : reverse.getDimensions())
      strides[dim] = -strides[dim];
  }
  return {to, strides};
}

Index Evaluator::clampedStart(Value operand, ValueRange starts,
                              ArrayRef<int64_t> sizes) {
  Coordinates start;
  for (auto [index, size, whole] : llvm::zip(starts, sizes, shapeOf(operand)))
    start.push_back(size == whole
                        ? Index()
                        : Index::variable(clamp(asPosition(at(index, 0).value,
                                                           elementOf(index)),
                                                0, whole - size),
                                          whole - size));
  return linearize(start, shapeOf(operand));
}

Element Evaluator::atOrFill(Value tensor, Coordinates coordinates,
                            ArrayRef<int64_t> dilations, const Element &fill) {
  ArrayRef<int64_t> shape = shapeOf(tensor);
  if (countOf(tensor) == 0)
    return fill;
  // A branch skips the read when no lane is inside, and a select masks the
  // rest.
  Num anyInside = b.boolean(true), inside = anyInside, shift;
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
    if (coordinate.isWithin(size))
      continue;
    Num position = coordinate.emit(b);
    require(compare(arith::CmpIPredicate::ult, position, position.like(size)));
    int64_t lanes = coordinate.laneCount();
    if (lanes == 1) {
      coordinate = Index::variable(position, size - 1);
    } else if (oneDimVaries && coordinate.stride() == 1 && lanes <= size &&
               !regionStep) {
      // Read the nearest lanes that are all inside, and move them into place.
      Num first = coordinate.first().emit(b),
          nearest = clamp(first, 0, size - lanes);
      require((first > -lanes) & (first < size));
      shift = first - nearest;
      coordinate = Index::variable(nearest, size - lanes) + Index::lanes(lanes);
    } else {
      coordinate = Index::variable(clamp(position, 0, size - 1), size - 1);
    }
  }
  return guarded(
      anyInside,
      [&] {
        Element value = at(tensor, linearize(coordinates, shape));
        if (shift && value.value.isVector()) {
          Element unmoved = value.splat(value.value.lanes());
          value = guarded(
              shift != 0,
              [&] {
                return unmoved.map([&](Num x) { return shiftLanes(x, shift); });
              },
              unmoved);
        }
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
        at(indexing.indices, linearize(place, shapeOf(indexing.indices)));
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
  return linearize(place, shapeOf(indexing.operand));
}

Element Evaluator::computeGather(GatherOp op, const Index &index) {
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
       llvm::zip(indexing.startDims, windowStart(indexing, window))) {
    int64_t last = shape[dim] - std::max<int64_t>(op.getSliceSizes()[dim], 1);
    position += Index::variable(clamp(start, 0, last), last) * strides[dim];
  }
  return at(op.getOperand(), position);
}

Element Evaluator::computeBitcast(BitcastConvertOp op, const Index &index) {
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

Element Evaluator::computeMove(Operation *op, const Index &index) {
  Value result = op->getResult(0);
  if (isa<ReshapeOp>(op))
    return at(op->getOperand(0), index);
  if (auto slice = dyn_cast<DynamicSliceOp>(op)) {
    Index start = clampedStart(slice.getOperand(), slice.getStartIndices(),
                               slice.getSliceSizes());
    return at(slice.getOperand(), walkOf(op).at(b, index) + start);
  }
  if (isView(op))
    return at(op->getOperand(0), walkOf(op).at(b, index) + startOf(op));
  if (isa<ConstantOp, FormatOp>(op)) {
    DenseElementsAttr values =
        isa<FormatOp>(op)
            ? cast<FormatOp>(op).getTable()
            : cast<DenseElementsAttr>(cast<ConstantOp>(op).getValue());
    if (values.isSplat())
      return constantElement(b, values.getSplatValue<Attribute>(),
                             elementOf(result));
    return lowering.getConstant(b, values).load(b, index);
  }
  if (auto iota = dyn_cast<IotaOp>(op)) {
    Dims strides(rankOf(result), 0);
    strides[iota.getIotaDimension()] = 1;
    Num position = Strided(shapeOf(result), strides).at(b, index).emit(b);
    return convert(position, position.elementType(), elementOf(result));
  }
  if (auto gather = dyn_cast<GatherOp>(op))
    return computeGather(gather, index);
  if (auto bitcast = dyn_cast<BitcastConvertOp>(op))
    return computeBitcast(bitcast, index);

  Coordinates coordinates = delinearize(b, index, shapeOf(result));
  Dims dilations(rankOf(result), 1);
  if (auto pad = dyn_cast<PadOp>(op)) {
    for (auto [dim, coordinate] : llvm::enumerate(coordinates)) {
      coordinate += -pad.getEdgePaddingLow()[dim];
      dilations[dim] += pad.getInteriorPadding()[dim];
    }
    return atOrFill(pad.getOperand(), coordinates, dilations,
                    at(pad.getPaddingValue(), 0));
  }
  auto concatenate = cast<ConcatenateOp>(op);
  Element value = zeroElement(b, elementOf(result));
  for (Value input : concatenate.getInputs()) {
    value = atOrFill(input, coordinates, dilations, value);
    coordinates[concatenate.getDimension()] +=
        -shapeOf(input)[concatenate.getDimension()];
  }
  return value;
}

} // namespace rp
