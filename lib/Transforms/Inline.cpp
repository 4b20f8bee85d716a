#include "Dialect/RP/RPOps.h"
#include "Transforms/Passes.h"
#include "Transforms/Samplers.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace rp {
#define GEN_PASS_DEF_INLINEPASS
#include "Transforms/Passes.h.inc"

namespace {

constexpr int64_t maxInlinedOps = 2'000'000;
constexpr size_t maxCallDepth = 256;

/// Puts a copy of `body`, applied to the op's operands, in the op's place.
void replaceWithBody(Operation *op, Block &body, bool markCallSite) {
  IRMapping mapping;
  mapping.map(body.getArguments(), op->getOperands());
  OpBuilder builder(op);
  for (Operation &inner : body.without_terminator()) {
    Operation *copy = builder.clone(inner, mapping);
    if (markCallSite)
      copy->walk([&](Operation *each) {
        each->setLoc(CallSiteLoc::get(each->getLoc(), op->getLoc()));
      });
  }
  for (auto [result, returned] :
       llvm::zip(op->getResults(), body.getTerminator()->getOperands()))
    result.replaceAllUsesWith(mapping.lookup(returned));
  op->erase();
}

class CallInliner {
public:
  explicit CallInliner(ModuleOp module) : symbols(module) {}

  /// The number of ops in `function` once its calls are inlined. Callees come
  /// before their callers in `order`.
  FailureOr<int64_t> measure(func::FuncOp function) {
    if (auto known = sizes.find(function); known != sizes.end())
      return known->second;
    if (!function.getBody().hasOneBlock())
      return function.emitError("function '")
             << function.getName() << "' needs a body of one block";
    active.push_back(function);
    int64_t size = 0;
    WalkResult walked = function.walk([&](Operation *op) -> WalkResult {
      auto call = dyn_cast<func::CallOp>(op);
      FailureOr<int64_t> added = call ? measureCallee(call) : 1;
      if (failed(added))
        return failure();
      size += *added;
      if (size > maxInlinedOps)
        return op->emitError("the program grows past ")
               << maxInlinedOps << " ops when its calls are inlined";
      return success();
    });
    active.pop_back();
    if (walked.wasInterrupted())
      return failure();
    order.push_back(function);
    return sizes[function] = size;
  }

  void inlineMeasured() {
    for (func::FuncOp function : order) {
      function.walk([&](func::CallOp call) {
        replaceWithBody(call, calleeOf(call).front(), /*markCallSite=*/true);
      });
      if (!function.isPublic() &&
          isSampler(function.getName(), function.getArgumentTypes()))
        function.getBody().walk(
            [](Operation *op) { op->setLoc(withinSampler(op->getLoc())); });
    }
  }

private:
  func::FuncOp calleeOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

  FailureOr<int64_t> measureCallee(func::CallOp call) {
    if (llvm::is_contained(active, calleeOf(call)))
      return call.emitError("the call of '")
             << call.getCallee() << "' is recursive, which rp does not support";
    if (active.size() >= maxCallDepth)
      return call.emitError("calls are nested more than ")
             << maxCallDepth << " deep";
    return measure(calleeOf(call));
  }

  SymbolTable symbols;
  SmallVector<func::FuncOp> active, order;
  DenseMap<Operation *, int64_t> sizes;
};

struct InlinePass : impl::InlinePassBase<InlinePass> {
  void runOnOperation() override {
    if (failed(inlineCalls(getOperation())))
      return signalPassFailure();
    getOperation().walk([](Operation *op) {
      if (auto fusion = dyn_cast<FusionOp>(op)) {
        replaceWithBody(op, fusion.getBody().front(), /*markCallSite=*/false);
      } else if (auto gemm = dyn_cast<GemmBiasOp>(op)) {
        OpBuilder builder(op);
        gemm.replaceAllUsesWith(gemm.decompose(builder));
        op->erase();
      }
    });
  }
};

} // namespace

LogicalResult inlineCalls(ModuleOp module) {
  CallInliner inliner(module);
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions)
    if (function.isPublic() && failed(inliner.measure(function)))
      return failure();
  inliner.inlineMeasured();
  for (func::FuncOp function : functions)
    if (!function.isPublic())
      function.erase();
  return success();
}

void sinkConstants(ModuleOp module) {
  module.walk([](ConstantOp constant) {
    if (!constant.getValue().isSplat() || constant->use_empty())
      return;
    DenseMap<Block *, Value> copies{{constant->getBlock(), constant}};
    for (OpOperand &use : llvm::make_early_inc_range(constant->getUses())) {
      Block *block = use.getOwner()->getBlock();
      Value &copy = copies[block];
      if (!copy)
        copy = OpBuilder::atBlockBegin(block).clone(*constant)->getResult(0);
      if (copy != use.get())
        use.set(copy);
    }
    if (constant->use_empty())
      constant.erase();
  });
}

} // namespace rp
