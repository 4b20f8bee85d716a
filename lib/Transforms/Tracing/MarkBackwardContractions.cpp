// --rp-mark-backward-contractions: gives each contraction of a backward pass
// the class of the forward one that it comes from.

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/RPOps.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Traced.h"

using namespace mlir;

namespace rp {

#define GEN_PASS_DEF_MARKBACKWARDCONTRACTIONSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

bool isInBackwardPass(Operation *op) {
  return hasMark(op, mark::backward) ||
         hasMark(op->getParentOfType<ModuleOp>(), mark::backward);
}

bool hasProducts(Operation *op) {
  return isContraction(op) || isa<AttentionOp>(op);
}

/// Adds the function's values that depend on those in `varying`.
void spreadVarying(func::FuncOp function, DenseSet<Value> &varying) {
  auto pass = [](const DenseSet<Value> &known, ValueRange from, ValueRange to,
                 DenseSet<Value> &found) {
    for (auto [source, target] : llvm::zip(from, to))
      if (known.contains(source))
        found.insert(target);
  };
  for (Operation &op : function.getOps())
    if (func::FuncOp layer = layerCalledBy(&op)) {
      DenseSet<Value> within;
      pass(varying, op.getOperands(), layer.getArguments(), within);
      spreadVarying(layer, within);
      pass(within, layer.front().back().getOperands(), op.getResults(),
           varying);
    } else if (hasMark(&op, mark::gradient) ||
               llvm::any_of(op.getOperands(),
                            [&](Value x) { return varying.contains(x); })) {
      varying.insert_range(op.getResults());
    }
}

struct MarkBackwardContractionsPass
    : impl::MarkBackwardContractionsPassBase<MarkBackwardContractionsPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      markBackwardContractions(function, findWeightedOps(function));
  }
};

} // namespace

DenseSet<Value> findVaryingValues(func::FuncOp function) {
  DenseSet<Value> varying;
  for (BlockArgument argument : function.getArguments())
    if (!hasMark(argument, mark::weight))
      varying.insert(argument);
  spreadVarying(function, varying);
  return varying;
}

WeightedOps findWeightedOps(func::FuncOp function) {
  DenseSet<Value> varying = findVaryingValues(function);
  WeightedOps weighted;
  DenseSet<int64_t> mixed;
  for (Operation &op : function.getOps()) {
    std::optional<int64_t> number = userOpOf(&op);
    if (!number || !hasProducts(&op) || isInBackwardPass(&op))
      continue;
    bool hasWeight = !varying.contains(op.getOperand(0)) ||
                     !varying.contains(op.getOperand(1));
    if (isa<AttentionOp>(op) && hasWeight == varying.contains(op.getOperand(2)))
      mixed.insert(*number);
    if (weighted.try_emplace(*number, hasWeight).first->second != hasWeight)
      mixed.insert(*number);
  }
  for (int64_t number : mixed)
    weighted.erase(number);
  return weighted;
}

void markBackwardContractions(func::FuncOp function,
                              const WeightedOps &forward) {
  for (Operation &op : function.getOps()) {
    std::optional<int64_t> number = userOpOf(&op);
    if (!number || !hasProducts(&op) || !isInBackwardPass(&op))
      continue;
    if (auto known = forward.find(*number); known != forward.end())
      setMark(&op, known->second ? mark::weighted : mark::attention);
  }
}

} // namespace rp
