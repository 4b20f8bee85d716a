// Runs a large attention one head at a time, so that its scores stay in cache.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_HEADBYHEAD_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_HEADBYHEAD_H

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// Where a large value goes from one batched dot to another, and nowhere else,
/// makes a loop over the batch of the two and the ops between. The stages of
/// sums must be settled, since the shapes change. Says whether it has left
/// unused ops.
bool runHeadByHead(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_HEADBYHEAD_H
