// Gives an op's running sums a format or a tensor core.

#ifndef RP_SITES_ACCUMULATORS_H
#define RP_SITES_ACCUMULATORS_H

#include "rp/Formats/Accumulator.h"
#include "rp/Support/LLVM.h"

namespace rp {

/// Whether the op is a float contraction, or combines floats by adding them.
bool sumsFloats(Operation *op);
/// Whether `accumulateIn` would change the op.
bool takesAccumulator(Operation *op, const Accumulator &accumulator);
/// Does to one op what `--rp-accumulate` does to all.
void accumulateIn(Operation *op, const Accumulator &accumulator);

} // namespace rp

#endif // RP_SITES_ACCUMULATORS_H
