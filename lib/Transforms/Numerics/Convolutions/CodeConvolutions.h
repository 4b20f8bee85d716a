// Faster forms of a convolution of codes, which have the same bits as a plain
// convolution for each block.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_CONVOLUTIONS_CODECONVOLUTIONS_H
#define RP_LIB_TRANSFORMS_NUMERICS_CONVOLUTIONS_CODECONVOLUTIONS_H

#include "../ScaledContraction.h"

#include "rp/Dialect/RP/Sizes.h"

namespace rp {

/// These build the result before `op`, or return null if their form does not
/// suit it. The codes must have at most 8 bits, and no operand may be empty.
Value buildPatchDot(ConvolutionOp op, const Sizes &sizes);
Value buildDepthwiseSum(ConvolutionOp op, const Sizes &sizes);

/// Keeps fusion from computing `x` anew wherever it is read.
inline Value stored(TensorBuilder &b, Value x) {
  return b.make<OptimizationBarrierOp>(TypeRange(x.getType()), ValueRange(x));
}

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_CONVOLUTIONS_CODECONVOLUTIONS_H
