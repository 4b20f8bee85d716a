#ifndef RP_DIALECT_RP_RPOPS_H
#define RP_DIALECT_RP_RPOPS_H

#include "Dialect/RP/Errors.h"
#include "Dialect/RP/Tensors.h"
#include "Formats/Format.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Dialect/RP/RPDialect.h.inc"
#include "Dialect/RP/RPEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Dialect/RP/RPAttributes.h.inc"

namespace rp {

/// Each result element depends on the operands' elements at its own index. An
/// operand of rank 0 serves every index.
template <typename Op>
struct Pointwise : OpTrait::TraitBase<Op, Pointwise> {};

LogicalResult verifyInferred(Operation *op);

/// The op's constraints stand in its `inferReturnTypes`.
template <typename Op>
struct Inferred : OpTrait::TraitBase<Op, Inferred> {
  static LogicalResult verifyTrait(Operation *op) { return verifyInferred(op); }
};

/// Whether the op is a rounding or a contraction that may draw random bits.
bool isStochastic(Operation *op);

/// Each run of a stochastic op makes a new value, as an allocation does. So it
/// is neither merged nor hoisted, yet is dropped if nothing uses it.
template <typename Op>
struct MayBeStochastic : OpTrait::TraitBase<Op, MayBeStochastic> {
  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
    if (Operation *op = this->getOperation(); isStochastic(op))
      effects.emplace_back(MemoryEffects::Allocate::get(), op->getOpResult(0));
  }
};

} // namespace rp

#define GET_OP_CLASSES
#include "Dialect/RP/RPOps.h.inc"

namespace rp {

/// Whether the op is `Pointwise`, or a bitcast between types of one width.
bool isPointwise(Operation *op);

/// Whether each element of `value` is read only to make the element of `root`
/// at the same row-major position.
bool isReadInStep(Value value, Value root);

/// The count of earlier runs that a rounding or a contraction takes, or null.
Value getRunCount(Operation *op);

/// Refuses a function that takes or gives anything but `rp`'s tensors.
LogicalResult verifySignature(Operation *function, TypeRange types);

/// The values that a single-block region returns.
inline OperandRange returnedBy(Region &region) {
  return region.front().getTerminator()->getOperands();
}

/// The one op of a region that returns `op(first argument, second argument)`,
/// or their sum or product the other way round.
Operation *getSoleCombiner(Region &region);

/// Whether a `reduce` or a `reduce_window` is a long sum or product of floats
/// narrower than f32, which runs in f32 and is rounded once.
bool runsInF32(Operation *op);
/// The element type of its first running value.
Type getRunningType(Operation *op);

/// The running value that leaves the other operand unchanged, if the reduction
/// may run in any order; else null.
TypedAttr getReorderableIdentity(ReduceOp op);

/// What `rp.custom_call` can check.
enum class CheckKind { Equal, Close, AlmostEqual };
std::optional<CheckKind> getCheckKind(StringRef target);

/// One dimension of a window that slides over a padded, dilated tensor.
struct WindowDim {
  int64_t size = 1, stride = 1, low = 0, high = 0;
  int64_t baseDilation = 1, windowDilation = 1;
  bool reversed = false;

  /// How many windows fit over `input` elements.
  int64_t count(int64_t input) const;
  /// Whether window `i` is just element `i`.
  bool isTrivial() const {
    return size == 1 && stride == 1 && low == 0 && high == 0 &&
           baseDilation == 1;
  }
};
using Window = SmallVector<WindowDim, 4>;

Window getWindow(ReduceWindowOp op);
Window getWindow(SelectAndScatterOp op);
/// One entry for each spatial dimension.
Window getWindow(ConvolutionOp op);

/// How JAX writes a cumulative sum: window i covers the elements up to i along
/// one axis, or those from i on.
struct Cumulation {
  int64_t axis, length;
  bool isReversed;
};
std::optional<Cumulation> getCumulation(ReduceWindowOp op);

/// The dimension numbers of an `rp.dot` or `rp.dot_general`.
DotDimensionsAttr getDotDimensions(Operation *op);
inline bool isContraction(Operation *op) {
  return isa<DotOp, DotGeneralOp, ConvolutionOp>(op);
}

} // namespace rp

#endif // RP_DIALECT_RP_RPOPS_H
