// --rp-simplify: removes work without changing any result bit.

#include "Attention/ScoreLoops.h"
#include "LoopUpdates.h"
#include "SelectedRows.h"
#include "rp/Dialect/RP/ContractionPlan.h"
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

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override {
    reduceScoresByRows(getOperation());
    splitSums(getOperation());
    RewritePatternSet patterns(&getContext());
    for (RegisteredOperationName name : getContext().getRegisteredOperations())
      if (isa<RPDialect>(name.getDialect()))
        name.getCanonicalizationPatterns(patterns, &getContext());
    patterns.add(swapTransposedDot).add(splitWideConcatenation);
    GreedyRewriteConfig config;
    config.setUseTopDownTraversal().setRegionSimplificationLevel(
        GreedySimplifyRegionLevel::Disabled);
    // Each rewrite keeps the program's meaning, so stopping early is harmless.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns), config);

    addWindowsInPlace(getOperation());

    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
    bool hasSelectedRows = computeSelectedRows(getOperation());
    bool hasScoreLoops = buildScoreLoops(getOperation());
    if (hasScoreLoops || hasSelectedRows)
      eraseUnused(*getOperation().getBody());
    if (hasScoreLoops)
      splitSums(getOperation());
  }
};

} // namespace
} // namespace rp
