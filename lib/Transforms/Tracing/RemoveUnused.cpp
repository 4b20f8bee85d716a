// --rp-remove-unused: removes the ops and arguments that no result needs.

#include "rp/Dialect/RP/RPOps.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Traced.h"

using namespace mlir;

namespace rp {

#define GEN_PASS_DEF_REMOVEUNUSEDPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

struct RemoveUnusedPass : impl::RemoveUnusedPassBase<RemoveUnusedPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (auto function : module.getOps<func::FuncOp>())
      if (!function.isExternal() && function.symbolKnownUseEmpty(module) &&
          failed(removeUnused(function, llvm::to_vector(keptArguments))))
        return signalPassFailure();
  }
};

} // namespace

FailureOr<SmallVector<unsigned>>
removeUnused(func::FuncOp function, ArrayRef<unsigned> keptArguments) {
  for (Block &block : function)
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (op.getNumResults() > 0 && op.use_empty())
        op.erase();

  BitVector unused(function.getNumArguments());
  for (BlockArgument argument : function.getArguments())
    unused[argument.getArgNumber()] = argument.use_empty();
  for (unsigned number : keptArguments) {
    if (number >= unused.size())
      return function.emitOpError("has no argument ") << number << " to keep";
    unused.reset(number);
  }
  if (failed(function.eraseArguments(unused)))
    return failure();
  return llvm::to_vector(unused.flip().set_bits());
}

} // namespace rp
