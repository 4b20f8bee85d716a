#include "Contraction.h"

#include "Pointwise.h"

namespace rp {

std::pair<int64_t, int64_t> Contraction::Axis::innermost(int side) const {
  for (auto [size, stride] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(strides[side])))
    if (size != 1)
      return {size, stride};
  return {1, 0};
}

Contraction::Contraction(Operation *op) : op(op), plan(PrecisionPlan::of(op)) {
  if (auto convolution = dyn_cast<ConvolutionOp>(op))
    describeConvolution(convolution);
  else
    describeDot();

  // Leading pieces add up exactly, so one multiply-add can stand for all the
  // products of a piece: a0 b0 + a0 b1 = a0 (b0 + b1). An accumulator format
  // must see each product.
  if (plan.accumulator) {
    for (auto [i, j] : plan.products())
      products.push_back({Pieces{i, i + 1}, Pieces{j, j + 1}});
    return;
  }
  for (int i = 0; i < plan.lhs.pieces; ++i) {
    Pieces partners{0, std::min(plan.rhs.pieces, plan.depth - i)};
    if (!products.empty() && products.back()[1] == partners)
      ++products.back()[0].last;
    else
      products.push_back({Pieces{i, i + 1}, partners});
  }
}

void Contraction::describeDot() {
  DotDimensionsAttr dims = getDotDimensions(op);
  ArrayRef<int64_t> batchDims[] = {dims.getLhsBatchingDimensions(),
                                   dims.getRhsBatchingDimensions()};
  ArrayRef<int64_t> depthDims[] = {dims.getLhsContractingDimensions(),
                                   dims.getRhsContractingDimensions()};
  for (int side : {0, 1}) {
    ArrayRef<int64_t> shape = shapeOf(op->getOperand(side));
    Dims strides = stridesOf(shape),
         freeDims =
             otherDims(std::ssize(shape), batchDims[side], depthDims[side]);
    for (auto [axis, own] : {std::pair{&batch, batchDims[side]},
                             {&depth, depthDims[side]},
                             {&free[side], freeDims}}) {
      axis->shape = pick(shape, own);
      axis->strides[side] = pick(strides, own);
    }
  }
  Dims strides = stridesOf(shapeOf(op->getResult(0)));
  ArrayRef<int64_t> rest = strides;
  for (Axis *axis : {&batch, &free[0], &free[1]}) {
    axis->resultStrides = Dims(rest.take_front(axis->shape.size()));
    rest = rest.drop_front(axis->shape.size());
  }
}

void Contraction::describeConvolution(ConvolutionOp convolution) {
  ConvDimensionsAttr dims = convolution.getDimensionNumbers();
  Dims image = pick(stridesOf(shapeOf(convolution.getLhs())), dims.getInput());
  Dims kernelShape = pick(shapeOf(convolution.getRhs()), dims.getKernel());
  Dims kernel =
      pick(stridesOf(shapeOf(convolution.getRhs())), dims.getKernel());
  Dims resultShape = pick(shapeOf(convolution), dims.getOutput());
  Dims result = pick(stridesOf(shapeOf(convolution)), dims.getOutput());
  for (auto [i, dim] : llvm::enumerate(getWindow(convolution)))
    if (dim.reversed) {
      kernelStart += (dim.size - 1) * kernel[i + 2];
      kernel[i + 2] = -kernel[i + 2];
    }

  auto groups = static_cast<int64_t>(convolution.getFeatureGroupCount() *
                                     convolution.getBatchGroupCount());
  int64_t features = kernelShape[1] / groups, rank = std::ssize(image);
  batch = {{groups}, {{}, {features * kernel[1]}}, {features * result[1]}};
  free[1] = {{features}, {{}, {kernel[1]}}, {result[1]}};

  freeRoles = otherDims(rank, 1);
  llvm::sort(freeRoles, [&](int64_t a, int64_t b) {
    return dims.getOutput()[a] < dims.getOutput()[b];
  });
  free[0] = {pick(resultShape, freeRoles),
             {pick(image, freeRoles), {}},
             pick(result, freeRoles)};

  // An accumulator's order is by window position, then by feature, in any
  // layout.
  Dims spatial = sequence(rank - 2, 2);
  bool featureLast = plan.accumulator || dims.getInput()[1] == rank - 1;
  depthRoles = featureLast ? joined(spatial, 0) : joined(0, spatial);
  image[0] = image[1];
  depth = {pick(kernelShape, depthRoles),
           {pick(image, depthRoles), pick(kernel, depthRoles)},
           {}};
}

Element Contraction::readPatches(Evaluator &values, const Index &group,
                                 const Index &inFree,
                                 const Index &inDepth) const {
  auto convolution = cast<ConvolutionOp>(op);
  ArrayRef<int64_t> dims = convolution.getDimensionNumbers().getInput(),
                    shape = shapeOf(convolution.getLhs());
  Window window = getWindow(convolution);
  Coordinates coordinates(dims.size());
  Dims dilations(dims.size(), 1);
  for (auto [role, position] :
       llvm::zip(freeRoles, delinearize(values.b, inFree, free[0].shape)))
    coordinates[dims[role]] =
        role == 0 ? position
                  : position * window[role - 2].stride - window[role - 2].low;
  for (auto [role, offset] :
       llvm::zip(depthRoles, delinearize(values.b, inDepth, depth.shape))) {
    if (role == 0) {
      coordinates[dims[1]] = offset;
      continue;
    }
    coordinates[dims[role]] += offset * window[role - 2].windowDilation;
    dilations[dims[role]] = window[role - 2].baseDilation;
  }
  int64_t grouped = dims[convolution.getBatchGroupCount() > 1 ? 0 : 1];
  coordinates[grouped] += group * (shape[grouped] / batch.size());
  return values.atOrFill(
      convolution.getLhs(), coordinates, dilations,
      zeroElement(values.b, elementOf(convolution.getLhs())));
}

Element Contraction::read(Evaluator &values, int side, const Index &inBatch,
                          const Index &inFree, const Index &inDepth) const {
  if (isPatches(side))
    return readPatches(values, inBatch, inFree, inDepth);
  Emitter &b = values.b;
  Index position = batch.in(side).at(b, inBatch) + kernelStart;
  position += free[side].in(side).at(b, inFree);
  return values.at(op->getOperand(side),
                   position + depth.in(side).at(b, inDepth));
}

Nums Contraction::factors(Evaluator &values, int side, const Index &inBatch,
                          const Index &inFree, const Index &inDepth) const {
  const Split &split = side == 0 ? plan.lhs : plan.rhs;
  Element element = read(values, side, inBatch, inFree, inDepth);
  Num x = split.format
              ? element.value
              : convert(element, elementOf(op->getOperand(side)), plan.sumType)
                    .value;
  Nums pieces;
  Num rest = x;
  for (int i = 0; i < split.pieces; ++i) {
    pieces.push_back(split.format
                         ? emitRounding(rest, cast<FloatType>(x.elementType()),
                                        split.formatOf(i))
                         : x);
    if (i + 1 < split.pieces)
      rest = rest - pieces.back();
  }

  Nums result;
  for (const auto &product : products) {
    auto [first, last] = product[side];
    Num sum = pieces[first];
    for (int i = first + 1; i < last; ++i)
      sum = sum + pieces[i];
    // Only the first product sees infinities and NaNs, so that a low piece of
    // zero never meets one.
    if (!result.empty())
      sum = select(isFinite(sum), sum, sum.like(0));
    else if (last > 1)
      sum = select(isFinite(sum), sum, x);
    result.push_back(sum.isFloat() ? toFloat(sum, bitsOf(plan.sumType)) : sum);
  }
  return result;
}

Element Contraction::sumDirectly(Evaluator &values, const Index &index) const {
  Emitter &b = values.b;
  Index inBatch, inFree[2];
  Coordinates place = delinearize(b, index, shapeOf(op->getResult(0)));
  if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
    ArrayRef<int64_t> dims = convolution.getDimensionNumbers().getOutput();
    inFree[1] = place[dims[1]];
    if (batch.size() > 1)
      std::tie(inBatch, inFree[1]) = inFree[1].divide(b, free[1].size());
    place.erase(place.begin() + dims[1]);
    inFree[0] = linearize(place, free[0].shape);
  } else {
    ArrayRef<Index> frees = ArrayRef(place).drop_front(batch.shape.size());
    inBatch = linearize(ArrayRef(place).drop_back(frees.size()), batch.shape);
    inFree[0] =
        linearize(frees.take_front(free[0].shape.size()), free[0].shape);
    inFree[1] = linearize(frees.take_back(free[1].shape.size()), free[1].shape);
  }

  Element zero = zeroElement(b, plan.sumType).splat(index.laneCount());
  Element total = foldOver(
      b, depth.shape, zero,
      [&](ArrayRef<Index> coordinates, ArrayRef<Element> state) {
        Index inDepth = linearize(coordinates, depth.shape);
        Num sum = state[0].value;
        if (isComplex(plan.sumType)) {
          auto operand = [&](int side) {
            Element x = read(values, side, inBatch, inFree[side], inDepth);
            if (const std::optional<Format> &format =
                    (side == 0 ? plan.lhs : plan.rhs).format)
              x = x.map([&](Num part) {
                return emitRounding(part, cast<FloatType>(part.elementType()),
                                    *format);
              });
            return convert(x, elementOf(op->getOperand(side)), plan.sumType);
          };
          Element lhs = operand(0), term = multiplyComplex(lhs, operand(1));
          return Elements{
              {sum + term.value, state[0].imaginary + term.imaginary}};
        }
        Nums lhs = factors(values, 0, inBatch, inFree[0], inDepth),
             rhs = factors(values, 1, inBatch, inFree[1], inDepth);
        // Loads bound this loop, so a fused multiply-add would gain nothing,
        // and
        // without one a small sum has the bits of StableHLO's own interpreter.
        if (plan.depth == 1 && !plan.accumulator)
          return Elements{sum + lhs[0] * rhs[0]};
        for (int64_t plane = 0; plane < planes(); ++plane)
          sum = addProduct(sum, lhs[plane], rhs[plane], plan.accumulator, [&] {
            return values.randomBits(op, index,
                                     (inDepth * planes() + plane).emit(b));
          });
        return Elements{sum};
      })[0];
  return convert(total, plan.sumType, elementOf(op->getResult(0)));
}

Num addProduct(Num sum, Num a, Num b, const std::optional<Format> &accumulator,
               RandomBits random) {
  if (accumulator)
    return emitRounding(sum + a * b, cast<FloatType>(sum.elementType()),
                        *accumulator, random);
  return sum.isFloat() ? fma(a, b, sum) : sum + a * b;
}

} // namespace rp
