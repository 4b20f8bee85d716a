#include "Transforms/KernelKinds.h"

#include "Dialect/RP/Precision.h"

namespace rp {

bool isView(Operation *op) {
  return isa<BroadcastInDimOp, ReshapeOp, TransposeOp, SliceOp, ReverseOp,
             DynamicSliceOp>(op);
}

bool isReorderableScan(ReduceWindowOp op) {
  std::optional<Cumulation> scan = getCumulation(op);
  return scan && scan->length >= 4 * scanBlock &&
         !isComplex(elementOf(op.getResult(0))) &&
         isa_and_present<AddOp, MultiplyOp, MaximumOp, MinimumOp>(
             getSoleCombiner(op.getBody()));
}

bool isScan(Operation *op) {
  auto windowed = dyn_cast<ReduceWindowOp>(op);
  std::optional<Cumulation> scan =
      windowed ? getCumulation(windowed) : std::nullopt;
  // A pass from the far end takes each window's elements in reverse.
  return scan && (scan->isReversed ? isReorderableScan(windowed)
                                   : scan->length >= scanBlock);
}

bool isCheap(Operation *op) {
  return isa<AbsOp, AddOp, AndOp, BitcastConvertOp, ClampOp, CompareOp,
             ConvertOp, FmaOp, ImagOp, IsFiniteOp, MaximumOp, MinimumOp,
             MultiplyOp, NegateOp, NotOp, OrOp, RealOp, ReducePrecisionOp,
             RoundOp, SelectOp, SquareOp, SubtractOp, XorOp>(op) &&
         isPointwise(op);
}

bool isRowReduction(Operation *op) {
  constexpr int64_t shortestRow = 8;
  auto reduce = dyn_cast<ReduceOp>(op);
  if (!reduce || !getReorderableIdentity(reduce))
    return false;
  int64_t length = 1;
  for (auto [dim, size] : llvm::enumerate(shapeOf(op->getOperand(0)))) {
    if (llvm::is_contained(reduce.getDimensions(), dim))
      length *= size;
    else if (size == 0 || (size > 1 && length > 1))
      return false;
  }
  return length >= shortestRow;
}

MatrixSizes MatrixSizes::of(Operation *op) {
  ArrayRef<int64_t> lhs = shapeOf(op->getOperand(0)),
                    rhs = shapeOf(op->getOperand(1));
  if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
    ConvDimensionsAttr dims = convolution.getDimensionNumbers();
    auto groups = static_cast<int64_t>(convolution.getFeatureGroupCount() *
                                       convolution.getBatchGroupCount());
    auto without = [](ArrayRef<int64_t> shape, int64_t dim) {
      return product(pick(shape, otherDims(std::ssize(shape), dim)));
    };
    return {groups, without(shapeOf(convolution), dims.getOutput()[1]),
            rhs[dims.getKernel()[1]] / groups,
            without(rhs, dims.getKernel()[1])};
  }
  DotDimensionsAttr dims = getDotDimensions(op);
  ArrayRef<int64_t> lhsBatch = dims.getLhsBatchingDimensions(),
                    lhsSummed = dims.getLhsContractingDimensions();
  return {product(pick(lhs, lhsBatch)),
          product(pick(lhs, otherDims(std::ssize(lhs), lhsBatch, lhsSummed))),
          product(pick(rhs, otherDims(std::ssize(rhs),
                                      dims.getRhsBatchingDimensions(),
                                      dims.getRhsContractingDimensions()))),
          product(pick(lhs, lhsSummed))};
}

bool isPackedContraction(Operation *op) {
  if (!isContraction(op))
    return false;
  PrecisionPlan plan = PrecisionPlan::of(op);
  MatrixSizes size = MatrixSizes::of(op);
  bool isDepthwise =
      isa<ConvolutionOp>(op) && size.batches > 1 && size.columns < 4;
  bool isSmall = std::max(size.rows, size.columns) < 8 || size.depth < 4 ||
                 countOf(op->getResult(0)) == 0;
  // A stochastic sum needs each result's position, which a tile does not know.
  return !isDepthwise && !isSmall && !isComplex(plan.sumType) &&
         !(plan.accumulator && plan.accumulator->isStochastic());
}

} // namespace rp
