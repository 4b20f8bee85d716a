// Maps the terms of a dot or a convolution to positions in its operands.

#include "rp/Codegen/Evaluation/Contraction.h"
#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Dialect/RP/Marks.h"

using namespace mlir;

namespace rp {

std::pair<int64_t, int64_t> rangeOfCodes(Value codes) {
  constexpr int64_t mostDoubled = 12;
  Type type = elementOf(codes);
  if (isFloat(type))
    return {-mostDoubled, mostDoubled};
  int64_t bits = bitsOf(type);
  bool isSigned = !type.isUnsignedInteger() && !isBool(type);
  while (codes.getDefiningOp() && isView(codes.getDefiningOp()))
    codes = codes.getDefiningOp()->getOperand(0);
  if (auto unpack = codes.getDefiningOp<UnpackOp>())
    if (const Format &format = unpack.getFormat().getValue(); format.integers)
      bits = format.bits(), isSigned = format.integers->isSigned;
  int64_t count = int64_t{1} << bits, least = isSigned ? -count / 2 : 0;
  return {least, least + count - 1};
}

std::pair<int64_t, int64_t> Contraction::Axis::innermost(int side) const {
  for (auto [size, stride] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(strides[side])))
    if (size != 1)
      return {size, stride};
  return {1, 0};
}

Contraction::Contraction(Operation *op) : ProductSum(op) {
  if (auto convolution = dyn_cast<ConvolutionOp>(op))
    describeConvolution(convolution);
  else
    describeDot();
  for (int side : {0, 1})
    operands[side] = hasScales(op) ? Quantized::ofOperand(op, side)
                                   : Quantized{op->getOperand(side)};
  if (hasScales(op))
    scaleBlock = scaleBlockOf(op).value_or(0);
}

bool Contraction::halveDepth() {
  if (depth.shape.empty() || depth.shape.back() % 2 != 0 ||
      depth.shape.back() == 2)
    return false;
  termsPerStep = 2;
  scaleBlock /= 2;
  depth.shape.back() /= 2;
  for (Dims &strides : depth.strides)
    strides.back() *= 2;
  return true;
}

void Contraction::pairTerms() {
  auto isShort = [](Value x) { return elementOf(x).isSignlessInteger(16); };
  bool fitHalves = multipliesBytes(op) ||
                   (!hasScales(op) && llvm::all_of(op->getOperands(), isShort));
  if (!isa<ConvolutionOp>(op) && fitHalves && plan.sumType.isInteger(32))
    halveDepth();
}

void Contraction::pairBf16Terms() {
  auto before = std::make_shared<Contraction>(*this);
  if (hasMark(op, mark::bf16Factors) && lineOfPatch() == 0 && halveDepth())
    unpaired = std::move(before);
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

  depthRoles = plan.summedRoles;
  image[0] = image[1];
  depth = {pick(kernelShape, depthRoles),
           {pick(image, depthRoles), pick(kernel, depthRoles)},
           {}};
}

Coordinates Contraction::placeInImage(Emitter &b, const Index &group,
                                      const Index &inFree,
                                      const Index &inDepth) const {
  auto convolution = cast<ConvolutionOp>(op);
  ArrayRef<int64_t> dims = convolution.getDimensionNumbers().getInput(),
                    shape = shapeOf(convolution.getLhs());
  Window window = getWindow(convolution);
  Coordinates coordinates(dims.size());
  for (auto [role, position] :
       llvm::zip(freeRoles, delinearize(b, inFree, free[0].shape)))
    coordinates[dims[role]] =
        role == 0 ? position
                  : position * window[role - 2].stride - window[role - 2].low;
  for (auto [role, offset] :
       llvm::zip(depthRoles, delinearize(b, inDepth, depth.shape))) {
    if (role == 0) {
      coordinates[dims[1]] = offset;
      continue;
    }
    coordinates[dims[role]] += offset * window[role - 2].windowDilation;
  }
  int64_t grouped = dims[convolution.getBatchGroupCount() > 1 ? 0 : 1];
  coordinates[grouped] += group * Extent::of(b, shape[grouped] / batch.size());
  return coordinates;
}

Element Contraction::readPatches(Evaluator &values, const Index &group,
                                 const Index &inFree,
                                 const Index &inDepth) const {
  auto convolution = cast<ConvolutionOp>(op);
  ArrayRef<int64_t> dims = convolution.getDimensionNumbers().getInput();
  Dims dilations(dims.size(), 1);
  for (auto [dim, along] :
       llvm::zip(dims.drop_front(2), getWindow(convolution)))
    dilations[dim] = along.baseDilation;
  return values.atOrFill(
      convolution.getLhs(), placeInImage(values.b, group, inFree, inDepth),
      dilations, zeroElement(values.b, elementOf(convolution.getLhs())));
}

int64_t Contraction::lineOfPatch() const {
  constexpr int64_t mostFeatures = 7;
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (!convolution || unpaired || batch.size() > 1 || depthRoles.size() < 2 ||
      depthRoles.back() != 0)
    return 0;
  ArrayRef<int64_t> dims = convolution.getDimensionNumbers().getInput();
  Window window = getWindow(convolution);
  int64_t rank = std::ssize(dims), features = depth.shape.back();
  bool isAdjacent = dims[1] == rank - 1 && dims.back() == rank - 2 &&
                    window.back().windowDilation == 1 &&
                    llvm::all_of(window, [](const WindowDim &dim) {
                      return dim.baseDilation == 1;
                    });
  return isAdjacent && features > 1 && features <= mostFeatures
             ? features * window.back().size
             : 0;
}

/// Away from the padding, a line is one load. Both branches yield a
/// power-of-two number of lanes, since LLVM would scalarize any other vector.
Element Contraction::readLineOfPatch(Evaluator &values, const Index &inFree,
                                     const Index &inDepth) const {
  Emitter &b = values.b;
  Value image = op->getOperand(0);
  int64_t length = inDepth.laneCount(),
          lanes = int64_t{1} << llvm::Log2_64_Ceil(length);
  Extent last = Extent::of(b, countOf(image)) - lanes;
  Coordinates first = placeInImage(b, 0, inFree, inDepth.first());
  Dims sizes(shapeOf(image));
  sizes.end()[-2] -= length / sizes.back() - 1;
  Num start = linearize(b, first, shapeOf(image)).emit(b),
      isInside =
          Extent(-1).isAtLeast(last) ? b.boolean(false) : start <= last.emit(b);
  for (auto [coordinate, size] : llvm::zip(first, sizes))
    if (!coordinate.isWithin(Extent::of(b, size)))
      isInside = isInside & (coordinate.emit(b) >= 0) &
                 (coordinate.emit(b) < b.size(size));
  return b
      .choose(
          isInside,
          [&] {
            return values
                .at(image, Index::variable(start, last) + Index::lanes(lanes))
                .value.splat(lanes);
          },
          [&] {
            Dims positions = sequence(length);
            positions.resize(lanes, 0);
            return readPatches(values, 0, inFree, inDepth)
                .value.splat(length)
                .shuffle(positions);
          })
      .slice(0, length);
}

Element Contraction::read(Evaluator &values, int side, const Index &inBatch,
                          const Index &inFree, const Index &inDepth) const {
  if (isPatches(side))
    return inDepth.laneCount() > depth.shape.back() &&
                   inDepth.laneCount() == lineOfPatch()
               ? readLineOfPatch(values, inFree, inDepth)
               : readPatches(values, inBatch, inFree, inDepth);
  return values.at(op->getOperand(side),
                   positionOf(values.b, side, inBatch, inFree, inDepth));
}

Index Contraction::positionInResult(Emitter &b, const Index &inBatch,
                                    const Index (&inFree)[2]) const {
  Index index = batch.inResult().at(b, inBatch);
  for (int side : {0, 1})
    index += free[side].inResult().at(b, inFree[side]);
  return index;
}

Index Contraction::positionOf(Emitter &b, int side, const Index &inBatch,
                              const Index &inFree, const Index &inDepth) const {
  Index position = batch.in(side).at(b, inBatch) + kernelStart;
  position += free[side].in(side).at(b, inFree);
  return position + depth.in(side).at(b, inDepth);
}

Nums Contraction::factors(Evaluator &values, int side, const Index &inBatch,
                          const Index &inFree, const Index &inDepth) const {
  if (unpaired)
    return {bf16PairsAt(values, side, inBatch, inFree, inDepth)};
  if (termsPerStep == 1 && !scaleBlock)
    return factorsOf(read(values, side, inBatch, inFree, inDepth), side);
  Index position = positionOf(values.b, side, inBatch, inFree, inDepth);
  return {termsPerStep == 2
              ? pairsAt(values, side, position)
              : values.codeAt(operands[side], position, plan.sumType)};
}

Num Contraction::pairsAt(Evaluator &values, int side,
                         const Index &position) const {
  auto halvesAt = [&](const Index &index) {
    return values.codeAt(operands[side], index, values.b.getI16Type());
  };
  Extent next = Extent::of(values.b, depth.strides[side].back() / 2);
  int64_t lanes = position.laneCount();
  if (next.constant() && position.stride() == (next * 2).constant())
    return halvesAt(position.first() + Index::lanes(2 * lanes) * next)
        .splat(2 * lanes)
        .asLanesOf(32);
  Num first = halvesAt(position).resize(32);
  return first | halvesAt(position + next).resize(32) << 16;
}

Num Contraction::bf16PairsAt(Evaluator &values, int side, const Index &inBatch,
                             const Index &inFree, const Index &inDepth) const {
  auto bitsAt = [&](const Index &term, int64_t lanes) {
    Num x =
        unpaired->factors(values, side, inBatch, inFree, term)[0].splat(lanes);
    // The payload of an f32's NaN may lie in the half that is dropped.
    if (elementOf(op->getOperand(side)).isF32())
      x = select(isNan(x), x.like(std::numeric_limits<double>::quiet_NaN()), x);
    return x.bits();
  };
  int64_t lanes = std::max(inFree.laneCount(), inDepth.laneCount());
  if (inDepth.laneCount() == 1)
    return (bitsAt(inDepth * 2, lanes) | bitsAt(inDepth * 2 + 1, lanes) >> 16)
        .asFloat();
  assert(inDepth.stride() == 1);
  Dims upperHalves;
  for (int64_t lane = 0; lane < lanes; ++lane)
    upperHalves.append({4 * lane + 3, 4 * lane + 1});
  return bitsAt(inDepth.first() * 2 + Index::lanes(2 * lanes), 2 * lanes)
      .asLanesOf(16)
      .shuffle(upperHalves)
      .asLanesOf(32)
      .asFloat();
}

Num Contraction::scalesOf(Evaluator &values, int side, const Index &inBatch,
                          const Index &inFree, const Index &inDepth) const {
  const Quantized &x = operands[side];
  // A scale of at most 32 bits is held in an f32.
  return values.atGroups(x.scales, x,
                         positionOf(values.b, side, inBatch, inFree, inDepth));
}

Element Contraction::resultOf(Evaluator &values, Num sum, const Index &inBatch,
                              const Index (&inFree)[2]) const {
  Type type = elementOf(op->getResult(0));
  if (!scaleBlock)
    return convert(sum, plan.sumType, type);
  if (!scalesBlocks()) {
    Num lhs = scalesOf(values, 0, inBatch, inFree[0], 0);
    sum = scaleSum(sum, lhs, scalesOf(values, 1, inBatch, inFree[1], 0),
                   multipliesDoubledCodes(op));
  }
  return convert(sum, sum.elementType(), type);
}

Element Contraction::sumBlocks(Evaluator &values, const Index &inBatch,
                               const Index (&inFree)[2], int64_t lanes) const {
  Emitter &b = values.b;
  int64_t terms = depth.size(),
          blocks = llvm::divideCeilSigned(terms, scaleBlock);
  auto sumBlock = [&](Num block) {
    Num first = block * b.size(scaleBlock);
    return b.loop(first, min(first + b.size(scaleBlock), b.size(terms)),
                  zeroElement(b, plan.sumType).value.splat(lanes),
                  [&](Num number, ArrayRef<Num> sum) {
                    Index term = Index::below(number, terms);
                    Num lhs = factors(values, 0, inBatch, inFree[0], term)[0],
                        rhs = factors(values, 1, inBatch, inFree[1], term)[0];
                    return Nums{addProduct(sum[0], lhs, rhs, std::nullopt)};
                  })[0];
  };
  if (!scalesBlocks())
    return resultOf(values, sumBlock(b.integer(0)), inBatch, inFree);
  Num total =
      b.loop(b.integer(0), b.size(blocks),
             zeroElement(b, b.getF32Type()).value.splat(lanes),
             [&](Num block, ArrayRef<Num> before) {
               Index first = Index::below(block, blocks) * scaleBlock;
               Num lhs = scalesOf(values, 0, inBatch, inFree[0], first),
                   rhs = scalesOf(values, 1, inBatch, inFree[1], first);
               return Nums{before[0] + scaleSum(sumBlock(block), lhs, rhs,
                                                multipliesDoubledCodes(op))};
             })[0];
  return resultOf(values, total, inBatch, inFree);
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
    inFree[0] = linearize(b, place, free[0].shape);
  } else {
    ArrayRef<Index> frees = ArrayRef(place).drop_front(batch.shape.size());
    inBatch =
        linearize(b, ArrayRef(place).drop_back(frees.size()), batch.shape);
    inFree[0] =
        linearize(b, frees.take_front(free[0].shape.size()), free[0].shape);
    inFree[1] =
        linearize(b, frees.take_back(free[1].shape.size()), free[1].shape);
  }

  if (scaleBlock)
    return sumBlocks(values, inBatch, inFree, index.laneCount());
  Value initial = getInitial(op);
  Elements first = start(b, index.laneCount(),
                         initial ? values.at(initial, index).value : Num());
  if (plan.unit)
    return sumInUnit(first, b.size(depth.size()), [&](Num number) {
      Index term = Index::below(number, depth.size());
      return Elements{read(values, 0, inBatch, inFree[0], term),
                      read(values, 1, inBatch, inFree[1], term)};
    });
  return finish(
      foldOver(b, depth.shape, first,
               [&](ArrayRef<Index> coordinates, ArrayRef<Element> state) {
                 Index term = linearize(b, coordinates, depth.shape);
                 Element lhs = read(values, 0, inBatch, inFree[0], term),
                         rhs = read(values, 1, inBatch, inFree[1], term);
                 return add(state, term.emit(b), lhs, rhs, [&](Num step) {
                   return values.randomBits(op, index, step);
                 });
               }));
}

} // namespace rp
