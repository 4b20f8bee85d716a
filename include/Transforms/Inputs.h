// Collects all the values that an op reads.

#ifndef RP_TRANSFORMS_INPUTS_H
#define RP_TRANSFORMS_INPUTS_H

#include "mlir/IR/Operation.h"
#include "mlir/Transforms/RegionUtils.h"

namespace rp {

/// The op's operands, and the values that its regions capture from outside.
inline llvm::SetVector<mlir::Value> inputsOf(mlir::Operation *op) {
  llvm::SetVector<mlir::Value> inputs(op->operand_begin(), op->operand_end());
  mlir::getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

} // namespace rp

#endif // RP_TRANSFORMS_INPUTS_H
