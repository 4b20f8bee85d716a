// --rp-expand-block-formats: expands block roundings, with the groups of each
// use.

#include "ExpandBlockFormats.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Sites/ScaleGroups.h"
#include "rp/Transforms/Passes.h"

#include <map>

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_EXPANDBLOCKFORMATSPASS
#include "rp/Transforms/Passes.h.inc"

Dims extentsFor(RoundOp op, OpOperand &use) {
  IntegerAttr axis = op.getAxisAttr();
  return groupExtents(*op.getStaticFormat(), use,
                      axis ? std::optional(axis.getInt()) : std::nullopt);
}

// A transposed tensor is rounded before the transpose, in memory order, unless
// its random bits depend on the elements' positions.
SmallVector<Value> expandScales(
    RoundOp op, ArrayRef<int64_t> extents,
    function_ref<SmallVector<Value>(TensorBuilder &, ScaledValues)> combine) {
  TensorBuilder b(op);
  auto transpose = op.getOperand().getDefiningOp<TransposeOp>();
  if (!transpose || op.mayBeStochastic())
    return combine(b, buildScaledRounding(op, op.getOperand(), extents));
  Dims stored(extents.size());
  for (auto [dim, extent] : llvm::zip(transpose.getPermutation(), extents))
    stored[dim] = extent;
  return llvm::map_to_vector(
      combine(b, buildScaledRounding(op, transpose.getOperand(), stored)),
      [&](Value x) {
        return b.make<TransposeOp>(x, transpose.getPermutation());
      });
}

Value expandRounding(RoundOp op, ArrayRef<int64_t> extents) {
  if (countOf(op) == 0)
    return op.getOperand();
  auto multiply = [&](TensorBuilder &b, ScaledValues x) -> SmallVector<Value> {
    return {b.convert(b.make<MultiplyOp>(x.elements, x.scales), elementOf(op))};
  };
  return expandScales(op, extents, multiply).front();
}

namespace {

LogicalResult expandBlockFormats(ModuleOp module) {
  WalkResult walked = module.walk([](RoundOp op) -> WalkResult {
    if (!op.hasBlockFormat())
      return success();
    if (failed(requireStatic(op, "a block format")))
      return failure();
    std::map<Dims, Value> byGroups;
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
      Dims extents = extentsFor(op, use);
      Value &rounded = byGroups[extents];
      if (!rounded)
        rounded = expandRounding(op, extents);
      use.set(rounded);
    }
    op.erase();
    return success();
  });
  return failure(walked.wasInterrupted());
}

struct ExpandBlockFormatsPass
    : impl::ExpandBlockFormatsPassBase<ExpandBlockFormatsPass> {
  void runOnOperation() override {
    if (failed(expandBlockFormats(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace rp
