// Recognizes an update between two reshapes, which runs as one kernel.

#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {

Operation *getReshapedUpdate(Operation *op) {
  Operation *update =
      isa<ReshapeOp>(op) ? op->getOperand(0).getDefiningOp() : nullptr;
  if (!update || !isUpdate(update) || update->getNumResults() != 1 ||
      !update->hasOneUse() || update->getBlock() != op->getBlock())
    return nullptr;
  auto base = update->getOperand(0).getDefiningOp<ReshapeOp>();
  return base && base.getOperand().getType() == op->getResult(0).getType()
             ? update
             : nullptr;
}

} // namespace rp
