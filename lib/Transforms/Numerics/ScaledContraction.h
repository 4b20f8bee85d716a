// Expands a contraction of codes into a plain one for each block of its sum.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H
#define RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H

#include "rp/Dialect/RP/Quantization.h"

namespace rp {

/// Unless both scales are constant over a convolution's whole sum, a block is a
/// run of features at one position of the window.
struct ConvolutionBlocks {
  static ConvolutionBlocks of(ConvolutionOp op, const Quantized &image,
                              const Quantized &kernel);

  /// How many features a block has, or 0 if it has them all.
  int64_t run;
  bool cutsWindow;
};

/// Builds, before the contraction `op`, its result in f32 or f64:
///
///   for each block of terms that share both scales:
///     total += sum(lhs codes * rhs codes) * (lhs scale * rhs scale)
///
/// An operand may have no scales. Integer codes are summed exactly. Otherwise
/// `finish` is given each plain contraction of codes, and returns its sum.
/// The blocks are cut into `parts` runs, whose totals are added in order.
Value buildScaledContraction(Operation *op, const Quantized &lhs,
                             const Quantized &rhs,
                             function_ref<Value(Operation *)> finish = nullptr,
                             int64_t parts = 1);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_SCALEDCONTRACTION_H
