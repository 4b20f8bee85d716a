// Cuts a function into stages that run one after another.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_STAGES_H
#define RP_LIB_STUDY_CORE_PROGRAMS_STAGES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Support/LLVM.h"

namespace rp {

struct Stage {
  /// Returns a module whose function takes `inputs`, and gives `results`. That
  /// of the last stage gives the results of `whole` instead. `copies` gets the
  /// program's counterpart of each op and value.
  OwningOpRef<ModuleOp> asProgram(func::FuncOp whole,
                                  mlir::IRMapping *copies = nullptr) const;

  /// The stage's own ops, and the cheap earlier ops that it recomputes.
  std::vector<Operation *> ops;
  SetVector<Value> inputs, results;
};

/// Returns at most `count` stages of about equal length. They end at points
/// where little data is live.
std::vector<Stage> cutIntoStages(Block &body, int64_t count);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_STAGES_H
