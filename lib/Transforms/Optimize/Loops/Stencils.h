// Lets a stencil's loop alternate between two buffers.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_STENCILS_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_STENCILS_H

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// A loop may compute the interior of its state from the old state. It cannot
/// write that in place, and would store it and then copy it. If the loop runs a
/// known number of times, this makes each iteration take two steps: one into a
/// second buffer with the same border, and one back.
void alternateBuffers(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_STENCILS_H
