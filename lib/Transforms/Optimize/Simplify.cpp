// --rp-simplify: removes work without changing any result bit.

#include "Attention/ScoreLoops.h"
#include "Loops/LoopMatrices.h"
#include "Loops/LoopUpdates.h"
#include "Loops/Stencils.h"
#include "Loops/Unrolling.h"
#include "SelectedRows.h"

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Indexing.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Emit/Emitter.h"
#include "rp/Transforms/Passes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_SIMPLIFYPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// transpose(dot(a, b)) is dot(b, a), whose consumers can join its epilogue.
LogicalResult swapTransposedDot(TransposeOp op, PatternRewriter &rewriter) {
  auto dot = op.getOperand().getDefiningOp<DotGeneralOp>();
  if (!dot || !dot->hasOneUse())
    return failure();
  ContractionPrecision precision = ContractionPrecision::of(dot);
  DotDimensionsAttr dims = dot.getDotDimensionNumbers();
  int64_t batch = std::ssize(dims.getLhsBatchingDimensions());
  int64_t left = rankOf(dot.getLhs()) - batch -
                 std::ssize(dims.getLhsContractingDimensions());
  if (!precision.isPlain() ||
      op.getPermutation() !=
          ArrayRef(joined(sequence(batch),
                          sequence(rankOf(op) - batch - left, batch + left),
                          sequence(left, batch))))
    return failure();
  auto swapped = DotGeneralOp::create(
      rewriter, dot.getLoc(), dot.getRhs(), dot.getLhs(),
      DotDimensionsAttr::get(op.getContext(), dims.getRhsBatchingDimensions(),
                             dims.getLhsBatchingDimensions(),
                             dims.getRhsContractingDimensions(),
                             dims.getLhsContractingDimensions()));
  swapped.getResult().setType(op.getType());
  if (getPlan(dot))
    ContractionPlan::choose(swapped, precision).writeTo(swapped);
  rewriter.replaceOp(op, swapped);
  return success();
}

/// Splits a concatenation of many operands, since LLVM takes quadratic time on
/// a kernel with thousands of buffers.
LogicalResult splitWideConcatenation(ConcatenateOp op,
                                     PatternRewriter &rewriter) {
  constexpr size_t mostParts = 64;
  if (op->getNumOperands() <= 2 * mostParts || !isStatic(op) ||
      op->hasAttr(shapeAttrName))
    return failure();
  SmallVector<Value> groups;
  for (size_t first = 0; first < op->getNumOperands(); first += mostParts)
    groups.push_back(ConcatenateOp::create(
        rewriter, op.getLoc(),
        op->getOperands().drop_front(first).take_front(mostParts),
        op.getDimension()));
  rewriter.modifyOpInPlace(op, [&] { op->setOperands(groups); });
  return success();
}

/// Appends the elements of a constant, or of a concatenation of constants. The
/// tensor must have at most one dimension that is not 1.
bool appendConstants(Value x, SmallVectorImpl<APSInt> &numbers) {
  if (auto joined = x.getDefiningOp<ConcatenateOp>())
    return llvm::all_of(joined->getOperands(), [&](Value part) {
      return appendConstants(part, numbers);
    });
  DenseIntElementsAttr values;
  if (!matchPattern(x, m_Constant(&values)))
    return false;
  for (const APInt &value : values)
    numbers.emplace_back(value, !isSigned(elementOf(x)));
  return true;
}

/// Turns a scatter that replaces one fixed window into an update of a slice.
/// JAX writes `x.at[1:-1].set(y)` as such a scatter.
LogicalResult updateFixedWindow(ScatterOp op, PatternRewriter &rewriter) {
  Value x = op.getInputs().front(), update = op.getUpdates().front();
  Indexing indexing(op.getScatterDimensionNumbers(), x, op.getScatterIndices());
  SmallVector<APSInt> given;
  if (op->getNumResults() != 1 || !isStatic(op) || Sizes(op).isUsedBy(op) ||
      returnedBy(op.getBody()).front() != op.getBody().getArgument(1) ||
      elementOf(update) != elementOf(x) ||
      op->getResult(0).getType() != x.getType() ||
      product(pick(shapeOf(indexing.indices), indexing.indexDims())) != 1 ||
      !appendConstants(indexing.indices, given))
    return failure();
  Dims sizes(rankOf(x), 1), starts(rankOf(x), 0);
  for (auto [dim, own] :
       llvm::zip_equal(indexing.operandWindowDims(), indexing.windowDims))
    sizes[dim] = shapeOf(update)[own];
  for (auto [dim, start] : llvm::zip_equal(indexing.startDims, given)) {
    if (start < 0 || start > shapeOf(x)[dim] - sizes[dim])
      return failure();
    starts[dim] = start.getExtValue();
  }
  TensorBuilder b(op);
  b.setListener(rewriter.getListener());
  auto places = llvm::map_to_vector(starts, [&](int64_t start) {
    return b.splat(scalarOf(b.getI64Type()), b.getI64IntegerAttr(start));
  });
  rewriter.replaceOp(op, b.make<DynamicUpdateSliceOp>(
                             x.getType(), x, b.reshape(update, sizes), places));
  return success();
}

/// A pooling window may reach far past its input, as EfficientNet's does. If it
/// is the only window, the padding at its end would only add zeros to its sum,
/// or repeat the initial value of its maximum.
LogicalResult trimSoleWindow(ReduceWindowOp op, PatternRewriter &rewriter) {
  Operation *combiner = getSoleCombiner(op.getBody());
  if (!combiner || !isStatic(op) || Sizes(op).isUsedBy(op))
    return failure();
  Value x = op.getInputs().front();
  auto first = dyn_cast_if_present<FloatAttr>(
      getSplatElement(op.getInitValues().front()));
  // The length of a narrower sum decides its type.
  if (!first || first.getValue().isNaN() ||
      !(isa<MaximumOp>(combiner) ||
        (isa<AddOp>(combiner) && first.getValue().isPosZero() &&
         bitsOf(elementOf(x)) >= 32)))
    return failure();
  Dims sizes, padding;
  for (auto [each, length, results] :
       llvm::zip(getWindow(op), shapeOf(x), shapeOf(op.getResult(0)))) {
    bool isSole =
        results == 1 && each.baseDilation == 1 && each.windowDilation == 1;
    // A window of one element could make this a cumulative sum, which has
    // another order.
    int64_t size =
        isSole ? std::min(each.size, std::max<int64_t>(each.low + length, 2))
               : each.size;
    sizes.push_back(size);
    padding.append({each.low, each.high - (each.size - size)});
  }
  if (op.getWindowDimensions() == ArrayRef(sizes))
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.setWindowDimensions(sizes);
    op.setPaddingAttr(DenseIntElementsAttr::get(
        RankedTensorType::get({rankOf(x), 2}, rewriter.getI64Type()),
        ArrayRef(padding)));
  });
  return success();
}

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override {
    unrollHashLoops(getOperation());
    reduceScoresByRows(getOperation());
    splitSums(getOperation());
    RewritePatternSet patterns(&getContext());
    for (RegisteredOperationName name : getContext().getRegisteredOperations())
      if (isa<RPDialect>(name.getDialect()))
        name.getCanonicalizationPatterns(patterns, &getContext());
    patterns.add(swapTransposedDot)
        .add(splitWideConcatenation)
        .add(updateFixedWindow)
        .add(trimSoleWindow);
    GreedyRewriteConfig config;
    config.setUseTopDownTraversal().setRegionSimplificationLevel(
        GreedySimplifyRegionLevel::Disabled);
    // Each rewrite keeps the program's meaning, so stopping early is harmless.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns), config);

    addWindowsInPlace(getOperation());
    prepareLoopMatrices(getOperation());

    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
    alternateBuffers(getOperation());
    bool hasSelectedRows = computeSelectedRows(getOperation());
    bool hasScores = buildScoreLoops(getOperation());
    if (hasScores || hasSelectedRows)
      eraseUnused(*getOperation().getBody());
    if (hasScores)
      splitSums(getOperation());
  }
};

} // namespace
} // namespace rp
