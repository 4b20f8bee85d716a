// Recognizes attention in a program's ops, so that a kernel can replace them.

#ifndef RP_SITES_ATTENTION_H
#define RP_SITES_ATTENTION_H

#include "rp/Dialect/RP/Axes.h"
#include "rp/Formats/AttentionKernel.h"

namespace rp {

/// A dot of queries and keys, a softmax, and a dot with values.
struct Attention {
  /// Whether `op` is the second dot of something like that.
  static bool endsIn(Operation *op);
  /// For such a dot. Fails if it has a step that no attention kernel takes.
  static llvm::Expected<Attention> of(Operation *valuesDot);

  /// A tensor, and where the scores' axes lie in it.
  struct Laid {
    Value value;
    Digits digits;
  };
  /// One step from the first dot to the softmax.
  struct Step {
    enum Kind { Multiply, Divide, Tanh, Add, Subtract, AtLeast, Keep, Drop };
    Kind kind;
    /// A scalar factor, a term, a bound, or what replaces a dropped score.
    Value operand;
    /// Where scores are kept, or dropped.
    Value condition;
    /// Of those two, unless they are scalars.
    Digits digits;
  };

  Operation *scoresDot = nullptr, *valuesDot = nullptr;
  /// `result` is the second dot's, or that divided by the softmax's sum.
  Laid queries, keys, values, result;
  /// Whether the queries, and the weights, are their dot's right operand.
  bool swapsScores = false, swapsValues = false;
  SmallVector<Step> steps;
  /// The format that the weights are rounded to, if it is not the values' type.
  std::optional<Format> weightFormat;
  /// The ops whose results a kernel keeps in f32.
  DenseSet<Operation *> inner;
  /// The values that lead from the exponential to the second dot.
  SmallVector<Value> weights;
};

/// The kernel that is written on an attention's second dot, if any.
std::optional<AttentionKernel> getKernel(Operation *op);
void setKernel(Operation *op, const std::optional<AttentionKernel> &kernel);

} // namespace rp

#endif // RP_SITES_ATTENTION_H
