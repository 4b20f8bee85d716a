// Computes a large attention in loops over its heads and over blocks of its
// queries or keys, so that its scores are never all held.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_SCORELOOPS_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_SCORELOOPS_H

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// Splits each maximum over all the scores, as `scale=tensor` has, into the
/// maxima of the rows and their maximum. `splitSums` would mix the rows.
void reduceScoresByRows(mlir::ModuleOp module);

/// Returns whether it found any scores. If so, it may leave unused ops behind.
bool buildScoreLoops(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_SCORELOOPS_H
