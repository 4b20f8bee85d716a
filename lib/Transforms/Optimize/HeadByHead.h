// Runs a large attention one head at a time, so that its scores stay in cache.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_HEADBYHEAD_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_HEADBYHEAD_H

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// Where a large value flows only from one batched dot to another, wraps both
/// dots and the ops between them in a loop over the batch. `splitSums` must
/// have run, since the shapes change. Returns whether unused ops are left.
bool runHeadByHead(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_HEADBYHEAD_H
