// Copies the steps of a loop that runs a known number of times.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_UNROLLING_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_UNROLLING_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// Recognizes a counter that goes up by one, between two constants.
std::optional<int64_t> countSteps(WhileOp loop);

/// Whether the body is short, and has no effects and no loops.
bool mayCopyBody(WhileOp loop);

/// Builds one step of the loop from `state`, and returns the next state.
SmallVector<Value> copyStep(TensorBuilder &b, WhileOp loop, ValueRange state);

/// Unrolls each short loop that mixes large tensors of integers element by
/// element, as JAX's random numbers do. Its steps can then fuse.
void unrollHashLoops(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_UNROLLING_H
