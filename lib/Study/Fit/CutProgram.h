// A program that is cut before each group of layers.

#ifndef RP_LIB_STUDY_FIT_CUTPROGRAM_H
#define RP_LIB_STUDY_FIT_CUTPROGRAM_H

#include "../Core/Data/BatchArrays.h"
#include "../Core/Programs/Stages.h"
#include "LinearLayers.h"

namespace rp {

/// Stage N computes the input of group N, from the results of earlier stages.
class CutProgram {
public:
  /// Adds the arguments of `withPadding` to the module's function. `calls` are
  /// the layers to fit.
  CutProgram(OwningOpRef<ModuleOp> module, std::vector<LinearLayer> calls,
             const Padding &padding);

  /// With `roundsInputs`, the stage's layers round their inputs.
  OwningOpRef<ModuleOp> programOf(size_t stage, bool roundsInputs) const;
  /// Whether a stage after this one reads or shows the value.
  bool isNeededAfter(Value value, size_t stage) const {
    return lastStages.lookup(value) > stage;
  }

  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  std::vector<LinearLayer> calls;
  std::vector<LayerGroup> groups;
  /// For each group, a flag for each row of its input that is padding; or null.
  std::vector<Value> paddings;
  std::vector<Stage> stages;

private:
  void markPadding(const Padding &padding);
  void cut();

  DenseMap<Value, size_t> lastStages;
};

} // namespace rp

#endif // RP_LIB_STUDY_FIT_CUTPROGRAM_H
