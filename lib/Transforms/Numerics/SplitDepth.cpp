// Cuts a contraction's sum into parts, as a split-K kernel does.

#include "SplitDepth.h"

#include "rp/Dialect/RP/Precision.h"

using namespace mlir;

namespace rp {
namespace {

/// Orders the dimensions of `x` by these groups, and merges each group.
Value regroup(TensorBuilder &b, Value x, ArrayRef<Dims> groups) {
  Dims order, shape;
  for (const Dims &group : groups) {
    llvm::append_range(order, group);
    shape.push_back(product(pick(shapeOf(x), group)));
  }
  return b.reshape(b.createOrFold<TransposeOp>(x, order), shape);
}

/// Replaces the image's dimension `dim` with two: the windows, and the
/// positions in a window.
Value takeWindows(TensorBuilder &b, Value image, int64_t dim,
                  const WindowDim &window) {
  int64_t rank = rankOf(image), count = window.count(shapeOf(image)[dim]);
  Dims low(rank, 0), high(low), between(low), indices;
  low[dim] = window.low, high[dim] = window.high,
  between[dim] = window.baseDilation - 1;
  Type element = elementOf(image);
  image =
      b.make<PadOp>(image, b.splat(scalarOf(element), b.getZeroAttr(element)),
                    low, high, between);
  for (int64_t i = 0; i < count * window.size; ++i)
    indices.push_back(i / window.size * window.stride +
                      i % window.size * window.windowDilation);
  Dims sizes(shapeOf(image));
  sizes[dim] = 1;
  Value starts = b.make<ConstantOp>(DenseIntElementsAttr::get(
      RankedTensorType::get({count, window.size}, b.getI64Type()),
      ArrayRef(indices)));
  return b.make<GatherOp>(
      image, starts,
      GatherDimensionsAttr::get(b.getContext(),
                                otherDims(rank + 1, {dim, dim + 1}), dim, {},
                                {}, dim, /*indexVectorDim=*/2),
      sizes, BoolAttr());
}

/// A contraction's operands as [batch, rows, terms] and [batch, columns,
/// terms].
using Matrices = std::array<Value, 2>;

/// The batch is the convolution's groups. Terms go by window position, and then
/// by feature.
Matrices matricesOfConvolution(TensorBuilder &b, ConvolutionOp op) {
  ConvDimensionsAttr dims = op.getDimensionNumbers();
  auto ofBatch = static_cast<int64_t>(op.getBatchGroupCount()),
       ofFeatures = static_cast<int64_t>(op.getFeatureGroupCount());
  Value image = b.make<TransposeOp>(op.getLhs(), dims.getInput()),
        kernel = b.make<TransposeOp>(op.getRhs(), dims.getKernel());
  Dims shape(shapeOf(image)), rows{1}, terms, reversed;
  image = b.reshape(image, joined({ofBatch, shape[0] / ofBatch, ofFeatures,
                                   shape[1] / ofFeatures},
                                  ArrayRef(shape).drop_front(2)));
  for (auto [i, window] : llvm::enumerate(getWindow(op))) {
    auto spatial = static_cast<int64_t>(i);
    rows.push_back(4 + 2 * spatial);
    terms.push_back(rows.back() + 1);
    image = takeWindows(b, image, rows.back(), window);
    if (window.reversed)
      reversed.push_back(2 + spatial);
  }
  terms.push_back(3);
  image = regroup(b, image, {{0, 2}, rows, terms});
  kernel = regroup(b, b.make<ReverseOp>(kernel, reversed),
                   {{1}, joined(sequence(rankOf(kernel) - 2, 2), 0)});
  int64_t groups = ofBatch * ofFeatures;
  return {image, b.reshape(kernel, {groups, shapeOf(kernel)[0] / groups,
                                    shapeOf(kernel)[1]})};
}

/// Turns [batch, rows, columns] into the op's result.
Value asResultOf(TensorBuilder &b, Operation *op, Value sums) {
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (!convolution)
    return b.reshape(sums, shape);
  ArrayRef<int64_t> roles = convolution.getDimensionNumbers().getOutput();
  Dims places = joined(roles[0], roles.drop_front(2), roles[1]);
  return b.broadcast(
      b.reshape(regroup(b, sums, {{1}, {0, 2}}), pick(shape, places)), shape,
      places);
}

/// `op`'s accumulator, without the option `split`.
Attribute unsplitAccumulatorOf(Operation *op) {
  TensorCoreAttr given = getTensorCore(op);
  if (!given)
    return getAccumulator(op);
  TensorCore core = given.getValue();
  core.split.reset();
  return TensorCoreAttr::get(op->getContext(), core.str(), given.getLhs(),
                             given.getRhs());
}

void splitDepth(Operation *op) {
  ContractionPrecision plan = ContractionPrecision::of(op);
  int64_t depth = MatrixSizes::of(op).depth,
          step = plan.unit ? plan.unit->terms : 1,
          length = step * llvm::divideCeilSigned(depth, step * getSplit(op));
  op->setAttr(accumulateAttrName, unsplitAccumulatorOf(op));
  Value result = op->getResult(0), total;
  if (length >= depth || countOf(result) == 0)
    return;
  TensorBuilder b(op);
  auto convolution = dyn_cast<ConvolutionOp>(op);
  auto [lhs, rhs] = convolution
                        ? matricesOfConvolution(b, convolution)
                        : Matrices{asMatrices(b, op, 0, op->getOperand(0)),
                                   asMatrices(b, op, 1, op->getOperand(1))};
  for (int64_t first = 0; first < depth; first += length) {
    int64_t last = std::min(first + length, depth);
    Value left = b.slice(lhs, 2, first, last),
          right = b.slice(rhs, 2, first, last);
    auto part = DotGeneralOp::create(
        b, left, right, DotDimensionsAttr::get(b.getContext(), 0, 0, 2, 2));
    part->getResult(0).setType(typeOf(part).clone(plan.sumType));
    copyPrecision(op, part);
    if (Value count = getRunCount(op))
      part->insertOperands(part->getNumOperands(), count);
    // Each part of a stochastic sum needs random bits of its own.
    if (auto site = op->getAttrOfType<IntegerAttr>(siteAttrName))
      part->setAttr(
          siteAttrName,
          b.getI64IntegerAttr(site.getInt() + ((first / length) << 24)));
    total = total ? b.make<AddOp>(total, part) : part;
  }
  result.replaceAllUsesWith(
      b.convert(asResultOf(b, op, total), elementOf(result)));
  op->erase();
}

} // namespace

Value asMatrices(TensorBuilder &b, Operation *dot, unsigned side, Value x) {
  DotDimensionsAttr dims = getDotDimensions(dot);
  Dims batch(side ? dims.getRhsBatchingDimensions()
                  : dims.getLhsBatchingDimensions()),
      summed(summedDimsOf(dot, side));
  return regroup(b, x, {batch, otherDims(rankOf(x), batch, summed), summed});
}

void splitDepths(ModuleOp module) {
  module.walk([](ContractionOpInterface op) {
    if (getSplit(op) > 1)
      splitDepth(op);
  });
}

} // namespace rp
