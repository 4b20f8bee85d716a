// Reverse-mode differentiation of the ops that language models are made of.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_GRADIENTS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_GRADIENTS_H

#include "rp/Import/Solvers/Tensor.h"

namespace rp {

/// Builds one backward pass, in f32. A rounding passes its gradient through.
class Gradients {
public:
  /// Only `active` values get gradients.
  Gradients(algorithms::Steps &steps, const DenseSet<Value> &active)
      : steps(steps), active(active) {}

  /// Adds to the gradient of `value`.
  void add(Value value, const algorithms::Tensor &gradient);
  /// Returns null if `value` has no gradient so far.
  Value of(Value value) const { return gradients.lookup(value); }
  /// Passes the gradients of the op's results to its operands. Ops must come in
  /// reverse order. Returns false if there is no rule for the op.
  bool passBack(Operation *op);

  /// `value` in f32.
  algorithms::Tensor tensor(Value value) const;

private:
  using Tensor = algorithms::Tensor;

  /// These return the gradient of one operand, given `g`, that of the result.
  std::optional<Tensor> ofElementwise(OpOperand &use, const Tensor &g) const;
  std::optional<Tensor> ofMove(OpOperand &use, const Tensor &g) const;
  std::optional<Tensor> ofIndexed(OpOperand &use, const Tensor &g) const;
  std::optional<Tensor> ofReduce(ReduceOp op, const Tensor &g) const;
  Tensor ofDot(OpOperand &use, const Tensor &g) const;

  algorithms::Steps &steps;
  const DenseSet<Value> &active;
  DenseMap<Value, Value> gradients;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_GRADIENTS_H
