// Builds the loops in which a kernel computes attention over tiles of keys.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_ATTENTION_TILELOOP_H
#define RP_LIB_TRANSFORMS_NUMERICS_ATTENTION_TILELOOP_H

#include "rp/Dialect/RP/Sizes.h"
#include "rp/Formats/AttentionKernel.h"

namespace rp {

/// What a kernel is given. Each tensor is [heads, groups, tokens, channels].
struct KernelInputs {
  Value queries, keys, values;
  /// These have the type that the kernel computes in. The scores are `scale *
  /// dot`, or `cap * tanh(scale * dot)`, plus `bias`. `cap` and `bias` may be
  /// null. `bias` is [heads, groups, queries, keys].
  Value scale, cap, bias;
  /// Null, or booleans like `bias`. Where one is false, the score is the bias.
  Value keeps;
  /// The dots whose precision the kernel's dots have, and whether their
  /// operands are in the other order.
  Operation *scoresDot, *valuesDot;
  bool swapsScores, swapsValues;
  /// The weights are converted to `weightType`, or rounded to `weightFormat`,
  /// after they are multiplied by `weightScale`.
  Type weightType;
  std::optional<Format> weightFormat;
  double weightScale = 1;
  /// Multiplies the result, which it has the shape of. It may be null.
  Value valueScale;
  /// After how many tiles the running sums are added to their totals, or 0 if
  /// the dot's own accumulator decides.
  int64_t promotion = 0;
};

/// `kernel` must be resolved. Returns the result, in the type of `scale`.
Value buildTileLoops(TensorBuilder &b, Sizes &sizes, const KernelInputs &inputs,
                     const AttentionKernel &kernel);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_ATTENTION_TILELOOP_H
