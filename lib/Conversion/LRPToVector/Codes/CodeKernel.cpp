// Adds the steps of a dot of integer codes.

#include "CodeTask.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {

bool emitCodeKernel(Kernel &kernel, Operation *contraction) {
  std::optional<CodePlan> plan = CodePlan::choose(kernel, contraction);
  if (!plan)
    return false;
  auto addStep = [&](const CodePlan &own, auto emitTask,
                     Kernel::Count condition) {
    llvm::SaveAndRestore only(kernel.condition, condition);
    kernel.addStep(
        [&](Emitter &b) {
          return b.size(own.product.batch.size()) * own.countRowShares(b) *
                 own.countPanelShares(b);
        },
        [&](Task &task) { emitTask(own, task); });
  };
  std::optional<CodePlan> oneRow = plan->forOneRow();
  if (!oneRow) {
    addStep(*plan, emitTiledTask, nullptr);
  } else if (plan->rows.constant()) {
    addStep(*oneRow, emitOneRowTask, nullptr);
  } else {
    addStep(*oneRow, emitOneRowTask,
            [&](Emitter &b) { return plan->rows.emit(b) == 1; });
    addStep(*plan, emitTiledTask,
            [&](Emitter &b) { return plan->rows.emit(b) != 1; });
  }
  return true;
}

} // namespace rp
