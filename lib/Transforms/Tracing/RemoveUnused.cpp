// --rp-remove-unused: removes the ops and arguments that no result needs.

#include "rp/Dialect/RP/RPOps.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Traced.h"

using namespace mlir;

namespace rp {

#define GEN_PASS_DEF_REMOVEUNUSEDPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// Makes each call of a layer give only the results that are used, and take
/// only the arguments that those need.
class LayerTrimmer {
public:
  LogicalResult trim(func::CallOp call, func::FuncOp layer) {
    std::vector<bool> areUsed;
    BitVector unused;
    for (Value result : call.getResults()) {
      areUsed.push_back(!result.use_empty());
      unused.push_back(result.use_empty());
    }
    auto &[version, kept] = versions[{layer.getName(), areUsed}];
    if (!version) {
      version = layer.clone();
      SymbolTable(layer->getParentOp()).insert(version, layer->getIterator());
      version.front().back().eraseOperands(unused);
      if (failed(version.eraseResults(unused)))
        return failure();
      FailureOr<SmallVector<unsigned>> arguments = removeUnused(version, {});
      if (failed(arguments))
        return failure();
      kept = std::move(*arguments);
    }
    OpBuilder b(call);
    auto trimmed = func::CallOp::create(
        b, call.getLoc(), version, llvm::map_to_vector(kept, [&](unsigned i) {
          return call.getOperand(i);
        }));
    trimmed->setDiscardableAttrs(call->getDiscardableAttrDictionary());
    for (auto [number, result] :
         llvm::zip_equal(unused.flip().set_bits(), trimmed.getResults()))
      call.getResult(number).replaceAllUsesWith(result);
    call.erase();
    return success();
  }

private:
  /// For a layer and the results that are used: its function, and the former
  /// numbers of that function's arguments.
  std::map<std::pair<StringRef, std::vector<bool>>,
           std::pair<func::FuncOp, SmallVector<unsigned>>>
      versions;
};

struct RemoveUnusedPass : impl::RemoveUnusedPassBase<RemoveUnusedPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto roots = llvm::filter_to_vector(
        module.getOps<func::FuncOp>(), [&](func::FuncOp function) {
          return !function.isExternal() && function.symbolKnownUseEmpty(module);
        });
    for (func::FuncOp function : roots)
      if (failed(removeUnused(function, llvm::to_vector(keptArguments))))
        return signalPassFailure();
    eraseUncalledLayers(module);
  }
};

} // namespace

FailureOr<SmallVector<unsigned>>
removeUnused(func::FuncOp function, ArrayRef<unsigned> keptArguments) {
  LayerTrimmer layers;
  for (Block &block : function)
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      func::FuncOp layer = layerCalledBy(&op);
      if (op.getNumResults() > 0 && op.use_empty())
        op.erase();
      else if (layer && failed(layers.trim(cast<func::CallOp>(op), layer)))
        return failure();
    }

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
