// --rp-plan-contractions: writes on each contraction how it is computed.

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Transforms/Passes.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_PLANCONTRACTIONSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

LogicalResult plan(Operation *op) {
  if (awaitsUnit(op))
    return op->emitOpError(
        "has a tensor core but no unit yet; run --rp-assign-units first");
  if (getSplit(op) > 1)
    return op->emitOpError(
        "has a sum that is not split yet; run --rp-assign-units first");
  if (auto dot = dyn_cast<DotOp>(op))
    op = generalize(dot);
  if (getPlan(op))
    return verifyPlan(op);
  ContractionPlan::of(op).writeTo(op);
  return success();
}

struct PlanContractionsPass
    : impl::PlanContractionsPassBase<PlanContractionsPass> {
  void runOnOperation() override {
    WalkResult walked = getOperation().walk(
        [](ContractionOpInterface op) { return WalkResult(plan(op)); });
    if (walked.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace rp
