// Splits off the work that depends only on weights, so that it can be done
// once.

#include "Panels.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Inputs.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "rp/Dialect/RP/Quantization.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
namespace {

/// Whether equal operands give equal results, on every call and every replica.
bool isRepeatable(Operation *op) {
  return isa_and_present<RPDialect>(op->getDialect()) &&
         op->getNumResults() > 0 && isMemoryEffectFree(op) &&
         !op->walk([](Operation *inner) {
              return inner->hasTrait<trait::Collective>()
                         ? WalkResult::interrupt()
                         : WalkResult::advance();
            }).wasInterrupted();
}

/// Canonicalizes loops, so that they read weights from outside and not from
/// their state.
void exposeInvariants(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  WhileOp::getCanonicalizationPatterns(patterns, function.getContext());
  SmallVector<Operation *> loops;
  function.walk([&](WhileOp loop) { loops.push_back(loop); });
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
  (void)applyOpPatternsGreedily(loops, std::move(patterns), config);
}

/// The dot whose right operand is `x`, possibly reshaped or transposed. Returns
/// null if anything else reads `x`.
DotGeneralOp findSoleDot(Value x) {
  while (x.hasOneUse() && isa<ReshapeOp, TransposeOp>(*x.user_begin()))
    x = x.user_begin()->getResult(0);
  return x.hasOneUse() && x.use_begin()->getOperandNumber() == 1
             ? dyn_cast<DotGeneralOp>(*x.user_begin())
             : nullptr;
}

/// The bytes that the results of `op` take, with its codes packed.
int64_t storedBytesOf(QuantizeOp op) {
  std::optional<Format> packing = packingOf(op);
  int64_t bytes = packing ? countOf(op.getCodes()) * packing->bits() / 8
                          : totalBytes(typeOf(op.getCodes()));
  for (Value each : op.getPerGroup())
    bytes += totalBytes(typeOf(each));
  return bytes;
}

/// Whether the op's result is stored data in a wider form. Kernels decode
/// such data as they go, which takes less memory and less of its bandwidth.
bool widensData(Operation *op) {
  if (auto dequantize = dyn_cast<DequantizeOp>(op))
    if (auto maker = dequantize.getCodes().getDefiningOp<QuantizeOp>())
      return storedBytesOf(maker) < totalBytes(typeOf(dequantize));
  if (isDecoding(op))
    return true;
  if (!isView(op) && !isa<ConvertOp, PadOp, SubtractOp>(op))
    return false;
  Operation *source = op->getOperand(0).getDefiningOp();
  return (isa<ConvertOp>(op) && bytesOf(elementOf(op->getOperand(0))) <
                                    bytesOf(elementOf(op->getResult(0)))) ||
         (source && widensData(source));
}

class Splitter {
public:
  explicit Splitter(func::FuncOp function)
      : function(function), body(function.front()), sizes(function) {
    for (BlockArgument argument : body.getArguments())
      if (isWeightArgument(argument))
        hasData[argument] = true;
    findFixed(body);
  }

  /// The values to keep between calls. Views are not kept, since they are free,
  /// and codes are kept in place of their values. A value that depends on no
  /// data, such as a causal mask, is not kept either: it costs less to compute
  /// than to read.
  SetVector<Value> findKept() {
    SetVector<Value> wanted, kept;
    for (Operation &op : body)
      if (!fixed.contains(&op))
        wanted.insert_range(inputsOf(&op));
    for (size_t i = 0; i < wanted.size(); ++i) {
      Operation *op = wanted[i].getDefiningOp();
      if (!fixed.contains(op) || isa<ConstantOp>(op))
        continue;
      if (isView(op) || widensData(op) || !hasData[wanted[i]])
        wanted.insert_range(inputsOf(op));
      else
        kept.insert(wanted[i]);
    }
    return kept;
  }

  OwningOpRef<ModuleOp> split(ArrayRef<Value> kept,
                              SmallVectorImpl<unsigned> &weights) {
    TensorBuilder b(function.getLoc(), function.getContext());
    OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
    b.setInsertionPointToEnd(module->getBody());
    auto work =
        func::FuncOp::create(b, function.getName(), b.getFunctionType({}, {}));
    Block *entry = work.addEntryBlock();
    b.setInsertionPointToEnd(entry);
    IRMapping mapping;
    for (BlockArgument argument : body.getArguments())
      if (isWeightArgument(argument)) {
        weights.push_back(argument.getArgNumber());
        mapping.map(argument,
                    entry->addArgument(argument.getType(), argument.getLoc()));
      }
    for (Operation *op : fixed)
      b.clone(*op, mapping);
    func::ReturnOp::create(b, llvm::map_to_vector(kept, [&](Value value) {
                             return mapping.lookup(value);
                           }));

    for (Value value : kept) {
      (void)function.insertArgument(body.getNumArguments(), value.getType(), {},
                                    value.getLoc());
      value.replaceAllUsesWith(body.getArguments().back());
    }
    for (Operation *op : llvm::reverse(fixed))
      for (Operation *version : {op, mapping.lookup(op)})
        if (version->use_empty())
          version->erase();
    // Drop unused weights, because each call hashes all the weights in this
    // list.
    llvm::erase_if(weights, [&](unsigned number) {
      return mapping.lookup(body.getArgument(number)).use_empty();
    });
    entry->eraseArguments([](BlockArgument x) { return x.use_empty(); });
    work.setFunctionType(b.getFunctionType(
        entry->getArgumentTypes(), entry->getTerminator()->getOperandTypes()));
    return module;
  }

private:
  /// Collects the ops that depend only on weights and constants, and hoists
  /// them out of loops and branches.
  void findFixed(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      SetVector<Value> inputs = inputsOf(&op);
      if (!llvm::all_of(inputs, [&](Value x) { return hasData.contains(x); }) ||
          !isRepeatable(&op) || sizes.isUsedBy(&op) ||
          (isa<WhileOp>(op) && &block != &body)) {
        if (isControlFlow(&op))
          for (Region &region : op.getRegions())
            findFixed(region.front());
        continue;
      }
      if (&block != &body)
        op.moveBefore(body.findAncestorOpInBlock(op));
      fixed.insert(&op);
      auto constant = dyn_cast<ConstantOp>(op);
      bool isData =
          constant ? !constant.getValue().isSplat()
                   : llvm::any_of(inputs, [&](Value x) { return hasData[x]; });
      for (Value result : op.getResults())
        hasData[result] = isData;
    }
  }

  func::FuncOp function;
  Block &body;
  Sizes sizes;
  SetVector<Operation *> fixed;
  /// For each value that depends only on weights and constants: whether it
  /// depends on a weight or on a constant that is not a splat.
  DenseMap<Value, bool> hasData;
};

} // namespace

OwningOpRef<ModuleOp> splitOffWeightWork(ModuleOp module, StringRef entry,
                                         SmallVectorImpl<unsigned> &weights,
                                         int64_t panelColumns) {
  auto function = module.lookupSymbol<func::FuncOp>(entry);
  exposeInvariants(function);
  for (Value kept : Splitter(function).findKept())
    if (auto op = kept.getDefiningOp<QuantizeOp>(); op && kept == op.getCodes())
      if (std::optional<Format> packing = packingOf(op))
        packCodes(op, *packing);
  if (panelColumns)
    for (Value kept : Splitter(function).findKept())
      if (DotGeneralOp dot = findSoleDot(kept))
        layOutInPanels(dot, panelColumns);
  Splitter splitter(function);
  SetVector<Value> kept = splitter.findKept();
  return kept.empty() ? nullptr : splitter.split(kept.getArrayRef(), weights);
}

} // namespace rp
