// Rewrites loops so that they touch only the part of their state that changes.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_LOOPUPDATES_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_LOOPUPDATES_H

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// Rewrites a loop that adds a few zero-padded windows to its state, so that it
/// updates only those windows. The gradient of a loop that reads `x[i]` is an
/// example.
void addWindowsInPlace(mlir::ModuleOp module);

/// Arranges each update in a loop so that it can reuse its operand's buffer: it
/// runs after all reads of the operand, and in the operand's shape.
void keepUpdatesInPlace(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_LOOPUPDATES_H
