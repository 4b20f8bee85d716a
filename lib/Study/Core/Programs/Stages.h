// Cuts a function into stages that run one after another.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_STAGES_H
#define RP_LIB_STUDY_CORE_PROGRAMS_STAGES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Pipelines/Pipelines.h"

namespace rp {

struct Stage {
  /// Returns a module whose function takes `inputs`. It gives what the stage's
  /// own `return` gives, if there is one, and then `results`. `copies` gets the
  /// program's counterpart of each op and value.
  OwningOpRef<ModuleOp> asProgram(func::FuncOp whole,
                                  mlir::IRMapping *copies = nullptr) const;

  /// The stage's own ops, and the cheap earlier ops that it recomputes.
  std::vector<Operation *> ops;
  SetVector<Value> inputs, results;
};

/// Runs the passes that read several ops together, for seeds and for a dot's
/// formats. After that, stages together give the bits of the whole program.
LogicalResult fixNumerics(ModuleOp module, const PipelineOptions &pipeline);

/// Makes a stage of each group of the block's ops. No group may read a later
/// one's results.
std::vector<Stage> stagesOf(Block &body,
                            ArrayRef<ArrayRef<Operation *>> groups);

/// Returns at most `count` stages of about equal length. They end at points
/// where little data is live.
std::vector<Stage> cutIntoStages(Block &body, int64_t count);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_STAGES_H
