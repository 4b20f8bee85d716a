// Follows a batch's padding through a program.

#ifndef RP_LIB_STUDY_CORE_DATA_PADDINGFLOW_H
#define RP_LIB_STUDY_CORE_DATA_PADDINGFLOW_H

#include "BatchArrays.h"
#include "rp/Dialect/RP/Building.h"

namespace rp {

/// Builds, for each value, a boolean tensor that is true at its padding. An
/// element is padding if it is computed from a padded element, except that a
/// sum is padding only if all its terms are. The flags go through the same
/// reshapes and transposes as the values, so no layout is assumed.
class PaddingFlow {
public:
  /// Adds the flag arguments of `withPadding` to `target`, and builds the flags
  /// of the arguments of `source`.
  void start(TensorBuilder &b, func::FuncOp source, func::FuncOp target,
             const Padding &padding);
  /// Builds the flags of the results of `op`. `valueOf` maps an index operand
  /// of `op` to its copy at the insertion point.
  void add(TensorBuilder &b, Operation *op, function_ref<Value(Value)> valueOf);
  /// Calls `start` and `add` for a whole function, in place.
  void addAll(func::FuncOp function, const Padding &padding);

  /// Returns the flags of `value`, or null if it has no padding.
  Value of(Value value) const { return flags.lookup(value); }
  /// Returns `x`, a copy of `value`, with NaN at the padding. Types of fewer
  /// than 16 bits may lack a NaN, and get zeros.
  Value blank(TensorBuilder &b, Value x, Value value) const;

private:
  Value ofMove(TensorBuilder &b, Operation *op,
               function_ref<Value(Value)> valueOf) const;
  Value ofDot(TensorBuilder &b, Operation *op) const;
  Value ofConvolution(TensorBuilder &b, ConvolutionOp op) const;

  DenseMap<Value, Value> flags;
};

/// Flags are mostly the same along each row, and a row of logits is long. This
/// returns such flags with one element in each row, or else null.
Value flagsOfRows(Value flags);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_PADDINGFLOW_H
