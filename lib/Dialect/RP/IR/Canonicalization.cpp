// The canonicalization patterns that cannot be written as folds.

#include "rp/Dialect/RP/Building.h"

#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace rp {
namespace {

/// Rewrites an op as a reshape if it keeps the element count and the order of
/// the non-unit dimensions, since it then moves no element.
LogicalResult toReshape(Operation *op, ArrayRef<int64_t> dims,
                        ArrayRef<int64_t> sizes, PatternRewriter &rewriter) {
  Value operand = op->getOperand(0), result = op->getResult(0);
  Dims order;
  for (auto [dim, size] : llvm::zip(dims, sizes))
    if (size != 1)
      order.push_back(dim);
  if (countOf(result) != countOf(operand) || !llvm::is_sorted(order))
    return failure();
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, result.getType(), operand);
  return success();
}

} // namespace

LogicalResult BroadcastInDimOp::canonicalize(BroadcastInDimOp op,
                                             PatternRewriter &rewriter) {
  return toReshape(op, op.getBroadcastDimensions(), shapeOf(op.getOperand()),
                   rewriter);
}

LogicalResult TransposeOp::canonicalize(TransposeOp op,
                                        PatternRewriter &rewriter) {
  return toReshape(op, op.getPermutation(), shapeOf(op), rewriter);
}

LogicalResult CopyOp::canonicalize(CopyOp op, PatternRewriter &rewriter) {
  if (op.getOperand().getType() != op.getType())
    return failure();
  rewriter.replaceOp(op, op.getOperand());
  return success();
}

/// Removes state that the loop never changes. The regions use the value from
/// outside the loop instead.
LogicalResult WhileOp::canonicalize(WhileOp op, PatternRewriter &rewriter) {
  Operation *end = op.getBody().front().getTerminator();
  BitVector unchanged(op.getNumOperands());
  SmallVector<Value> kept;
  for (auto [i, input] : llvm::enumerate(op.getInputs())) {
    unchanged[i] = end->getOperand(i) == op.getBody().getArgument(i);
    if (!unchanged[i])
      kept.push_back(input);
  }
  if (unchanged.none())
    return failure();
  WhileOp rebuilt = rebuildWhile(rewriter, op, kept);
  end->eraseOperands(unchanged);
  for (Region *region : rebuilt.getRegions()) {
    for (unsigned i : unchanged.set_bits())
      rewriter.replaceAllUsesWith(region->getArgument(i), op.getOperand(i));
    region->front().eraseArguments(unchanged);
  }
  SmallVector<Value> results(op.getInputs());
  for (auto [i, result] :
       llvm::zip(unchanged.flip().set_bits(), rebuilt.getResults()))
    results[i] = result;
  rewriter.replaceOp(op, results);
  return success();
}

} // namespace rp
