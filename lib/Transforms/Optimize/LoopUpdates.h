// Keeps a loop's work on its state as small as what it changes.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_LOOPUPDATES_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_LOOPUPDATES_H

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// A loop that adds a few windows, padded with zeros, to its state then updates
/// those windows alone. The gradient of a loop that reads `x[i]` is one.
void addWindowsInPlace(mlir::ModuleOp module);

/// Arranges each update in a loop so that it can take over its operand's
/// buffer: after the reads of that, and in its shape.
void keepUpdatesInPlace(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_LOOPUPDATES_H
