// Finds the ops that compute a large matrix of scores, and those that reduce
// it.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_SCORES_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_SCORES_H

#include "rp/Dialect/RP/Axes.h"
#include "rp/Dialect/RP/Sizes.h"

namespace rp {

/// The scores of one attention, and all that is computed from them element by
/// element: its weights and, in a backward pass, their gradients.
struct Scores {
  /// Calls `visit` for each attention whose scores are large or symbolic, and
  /// are read by nothing but reductions and dots.
  static void forEach(ModuleOp module, Sizes &sizes,
                      function_ref<void(Scores &)> visit);

  int64_t extentOf(ScoreAxis axis) const { return ofFirstDot.extentOf(axis); }
  bool contains(Value x) const { return digits.contains(x); }
  /// The operand of a sink that is among these values.
  OpOperand &reducedBy(Operation *sink) const;
  /// The digits of its result.
  Digits digitsAfter(Operation *sink) const;
  bool keeps(Operation *sink, ScoreAxis axis) const {
    return digitsAfter(sink).extentOf(axis) == extentOf(axis);
  }
  /// Whether a mask has a condition of its own for each query and key, as a
  /// causal mask does and padding does not.
  bool hasMaskOfPairs() const;

  Digits ofFirstDot;
  /// The bytes of all the scores and of each head's, at the typical sizes.
  int64_t bytes = 0, headBytes = 0;
  DenseMap<Value, Digits> digits;
  /// The reductions and dots that read the values, in program order.
  SmallVector<Operation *> sinks;
};

/// Sinks that one loop computes, each iteration for other positions.
struct SinkGroup {
  SmallVector<Operation *> sinks;
  /// The ops of the scores, the sinks, and the ops that bring a sink's result
  /// back to the scores.
  DenseSet<Operation *> inner;
  /// The ops from the first sink to the last that depend on one, in order.
  SetVector<Operation *> dependents;
};

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_ATTENTION_SCORES_H
