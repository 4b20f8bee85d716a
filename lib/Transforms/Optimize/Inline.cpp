// --rp-inline: leaves one function for each entry, with no calls and no
// fusions.

#include "../Common/Calls.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_INLINEPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

struct InlinePass : impl::InlinePassBase<InlinePass> {
  void runOnOperation() override {
    if (failed(inlineCalls(getOperation())))
      return signalPassFailure();
    dissolveFusions(getOperation());
  }
};

} // namespace

void decomposeAttention(ModuleOp module) {
  module.walk([](AttentionOp op) {
    OpBuilder builder(op);
    op.replaceAllUsesWith(op.decompose(builder));
    op.erase();
  });
}

LogicalResult inlineCalls(ModuleOp module) {
  decomposeAttention(module);
  CallGraph calls(module);
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && failed(calls.add(function)))
      return failure();
  for (func::FuncOp function : calls.functions())
    if (!function.getBody().hasOneBlock())
      return function.emitError("function '")
             << function.getName() << "' needs a body of one block";
  calls.inlineAll();
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    if (!function.isPublic())
      function.erase();
  return success();
}

LogicalResult inlineIntoKernels(ModuleOp module) {
  CallGraph calls(module);
  for (;;) {
    SmallVector<func::CallOp> found;
    module.walk([&](func::CallOp call) {
      if (lrp::isInKernel(call))
        found.push_back(call);
    });
    if (found.empty())
      return success();
    for (func::CallOp call : found) {
      func::FuncOp callee = calls.calleeOf(call);
      if (!callee || !callee.getBody().hasOneBlock())
        return call.emitOpError(
            "is within a kernel, and so needs a callee of one block");
      if (failed(calls.add(callee)))
        return failure();
      inlineCall(call, callee);
    }
  }
}

void dissolveFusions(ModuleOp module) {
  decomposeAttention(module);
  module.walk([](Operation *op) {
    if (auto fusion = dyn_cast<FusionOp>(op)) {
      replaceWithBody(op, fusion.getBody().front());
    } else if (auto gemm = dyn_cast<GemmBiasOp>(op)) {
      OpBuilder builder(op);
      gemm.replaceAllUsesWith(gemm.decompose(builder));
      op->erase();
    }
  });
}

} // namespace rp
