// Cuts a contraction's sum into parts, as a split-K kernel does.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_SPLITDEPTH_H
#define RP_LIB_TRANSFORMS_NUMERICS_SPLITDEPTH_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// Rearranges `x`, which is shaped like an operand of the dot, as [batch, free,
/// terms].
Value asMatrices(TensorBuilder &b, Operation *dot, unsigned side, Value x);

/// Replaces each contraction whose accumulator has the option `split` with a
/// dot for each part. Tensor cores must have their units.
void splitDepths(ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_SPLITDEPTH_H
