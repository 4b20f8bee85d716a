// --rp-mark-inside: marks the intermediate steps of each of the user's ops.

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/RPOps.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Traced.h"

using namespace mlir;

namespace rp {

#define GEN_PASS_DEF_MARKINSIDEPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// Whether the use takes a value out of the user's op that computed it.
bool leavesUserOp(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto exit = dyn_cast<func::ReturnOp>(user)) {
    auto name = exit.getParentOp().getResultAttrOfType<StringAttr>(
        use.getOperandNumber(), resultNameAttrName);
    return !name || !name.empty();
  }
  std::optional<int64_t> number = userOpOf(user);
  return number && number != userOpOf(use.get().getDefiningOp());
}

struct MarkInsidePass : impl::MarkInsidePassBase<MarkInsidePass> {
  void runOnOperation() override { getOperation().walk(markInside); }
};

} // namespace

void markInside(func::FuncOp function) {
  // Users come first, so each op finds its users decided.
  DenseSet<Operation *> visibleMoves;
  auto isVisible = [&](OpOperand &use) {
    return leavesUserOp(use) || visibleMoves.contains(use.getOwner());
  };
  for (Block &block : function)
    for (Operation &op : llvm::reverse(block)) {
      if (!userOpOf(&op))
        continue;
      if (llvm::none_of(op.getUses(), isVisible))
        setMark(&op, mark::inside);
      else if (op.hasTrait<trait::MovesOnly>())
        visibleMoves.insert(&op);
    }
  for (Operation &op : function.getOps())
    op.removeDiscardableAttr(userOpAttrName);
}

} // namespace rp
