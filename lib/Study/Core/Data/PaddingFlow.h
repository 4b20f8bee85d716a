// Follows a batch's padding through a program.

#ifndef RP_LIB_STUDY_CORE_DATA_PADDINGFLOW_H
#define RP_LIB_STUDY_CORE_DATA_PADDINGFLOW_H

#include "BatchArrays.h"
#include "rp/Dialect/RP/Building.h"

namespace rp {

/// Builds beside each value a tensor of booleans, which is true at its padding.
/// An element is padding if it is computed from a padded one, but a sum only if
/// all its terms are. So no layout is assumed, and the flags move as the values
/// do.
class PaddingFlow {
public:
  /// Adds the arguments of `withPadding` to `target`, and builds the flags of
  /// those of `source`.
  void start(TensorBuilder &b, func::FuncOp source, func::FuncOp target,
             const Padding &padding);
  /// Builds those of the op's results. `valueOf` gives what stands for one of
  /// its indices where `b` builds.
  void add(TensorBuilder &b, Operation *op, function_ref<Value(Value)> valueOf);
  /// Does both for a whole function, in place.
  void addAll(func::FuncOp function, const Padding &padding);

  /// Null if the value has no padding.
  Value of(Value value) const { return flags.lookup(value); }
  /// `x`, which stands for `value`, with NaN at the padding. A type that has no
  /// NaN gets zeros.
  Value blank(TensorBuilder &b, Value x, Value value) const;

private:
  Value ofMove(TensorBuilder &b, Operation *op,
               function_ref<Value(Value)> valueOf) const;
  Value ofDot(TensorBuilder &b, Operation *op) const;
  Value ofConvolution(TensorBuilder &b, ConvolutionOp op) const;

  DenseMap<Value, Value> flags;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_PADDINGFLOW_H
