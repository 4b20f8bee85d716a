// Prepares the matrix that a loop multiplies by a few rows at each step, as an
// RNN or an iterative solver does.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_LOOPMATRICES_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_LOOPMATRICES_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// A sum's order is fixed, so a kernel must transpose a matrix that is stored
/// along the sum. This does that, and any rounding of the matrix, once before
/// the loop.
void prepareLoopMatrices(ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_LOOPS_LOOPMATRICES_H
