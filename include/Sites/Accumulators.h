// Sets the format or tensor core that an op's running sums use.

#ifndef RP_SITES_ACCUMULATORS_H
#define RP_SITES_ACCUMULATORS_H

#include "rp/Formats/Accumulator.h"
#include "rp/Support/LLVM.h"

namespace rp {

/// Whether the op is a float contraction, or combines floats by adding them.
bool sumsFloats(Operation *op);
/// Whether `accumulateIn` would change the op.
bool takesAccumulator(Operation *op, const Accumulator &accumulator);
/// Applies `--rp-accumulate` to a single op.
void accumulateIn(Operation *op, const Accumulator &accumulator);

} // namespace rp

#endif // RP_SITES_ACCUMULATORS_H
