// One program that computes each value in several ways, side by side, so that
// they can be compared as they are made and none has to be stored.

#ifndef RP_LIB_STUDY_EXPLAIN_COMPARISONPROGRAM_H
#define RP_LIB_STUDY_EXPLAIN_COMPARISONPROGRAM_H

#include "ValueMatching.h"
#include "../Core/Data/PaddingFlow.h"
#include "../Core/Programs/SitePlans.h"

#include "mlir/IR/IRMapping.h"
#include "rp/Execution/Executable.h"

namespace rp {

/// Branches and loops go as the rounded values say.
class Twin {
public:
  /// Takes two arrays of f32, or of f64.
  using Watcher = std::function<void(const ArrayView &, const ArrayView &)>;

  /// What all the twins of one explanation share.
  struct Setting {
    /// Another program to compare with, or null.
    func::FuncOp foreign;
    ArrayRef<ArrayView> foreignInputs;
    /// These stand for the unrounded values, wherever there is one.
    Counterparts counterparts;
    Padding padding;
  };

  Twin(const Outline &outline, const RecipePlan &plan, const Setting &setting);

  /// Calls `onValue` for each argument and each result on whole tensors, once
  /// its ways have been built. Then writes the roundings.
  void build(function_ref<void(Value)> onValue);

  /// As the rounded program has it; unrounded and widened; and with only its
  /// own layer rounded, on unrounded inputs.
  Value rounded(Value value) const { return roundedWay.lookup(value); }
  Value wide(Value value) const { return wideWay.lookup(value); }
  Value own(Value value);
  /// Runs the other program up to this value of its own. Null within a region.
  Value foreign(Value value);

  /// Both stand for `value`. Its padding is shown as zeros, and so is what the
  /// model would not compute.
  void watch(Value value, Value first, Value second, Watcher watcher);
  /// After `build`: each float operand as the op takes it, and its result
  /// before any rounding, which gets the number after the operands'.
  void watchClosely(Operation *op, function_ref<Watcher(unsigned)> watcherOf);

  FailureOr<RunOutcome> run(ArrayRef<ArrayView> inputs,
                            const PipelineOptions &pipeline,
                            RunOptions options);

private:
  void addBlock(Block &block, function_ref<void(Value)> onValue);
  void addControlFlow(Operation *op, function_ref<void(Value)> onValue);
  void addWide(Operation *op);
  void addOwn(Operation *op);
  void takeCounterpart(Value value);
  SmallVector<Site> sitesIn(const IRMapping &way) const;

  const Outline &outline;
  const RecipePlan &plan;
  const Setting &setting;
  PaddingFlow flow;
  TensorBuilder b;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  IRMapping roundedWay, wideWay, ownWay, foreignWay;
  /// The other program's first op that has not been copied.
  Operation *foreignNext = nullptr;
  /// The rounded way's stochastic ops are numbered as in the program alone.
  DenseSet<Operation *> roundedOps;
  std::vector<Watcher> watchers;
};

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_COMPARISONPROGRAM_H
