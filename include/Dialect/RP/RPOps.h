// The ops of the `rp` dialect.

#ifndef RP_DIALECT_RP_RPOPS_H
#define RP_DIALECT_RP_RPOPS_H

#include "rp/Dialect/RP/Attributes.h"
#include "rp/Dialect/RP/Traits.h"
#include "rp/Support/Diagnostics.h"
#include "rp/Support/Tensors.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"

namespace rp {

/// A dot or a convolution as `batches` products of matrices. A size that is not
/// known counts as very large.
struct MatrixSizes {
  static MatrixSizes of(Operation *op);
  int64_t batches, rows, columns, depth;
};

} // namespace rp

#include "rp/Dialect/RP/RPInterfaces.h.inc"

#define GET_OP_CLASSES
#include "rp/Dialect/RP/RPOps.h.inc"

namespace rp {

/// Whether the op is `Pointwise`, or a bitcast between types of one width.
bool isPointwise(Operation *op);

/// The op only changes which element of its first operand is read.
inline bool isView(Operation *op) { return isa<ViewOpInterface>(op); }

inline bool isUpdate(Operation *op) { return op->hasTrait<trait::Update>(); }

inline bool isControlFlow(Operation *op) {
  return op->hasTrait<trait::ControlFlow>();
}

/// The op is of `rp`, and its regions become part of its kernel.
bool hasKernelRegions(Operation *op);

/// Whether all operands and results are tensors of static shape.
bool isStatic(Operation *op);
/// Refuses an op of `rp` that is not, in the name of `what` needs that.
LogicalResult requireStatic(Operation *op, StringRef what);
/// The same for each op within `root`.
LogicalResult requireAllStatic(Operation *root, StringRef what);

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

  /// How many windows fit over `input` elements; dynamic if a size is.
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

/// Replaces `op` with the equivalent `rp.dot_general`.
DotGeneralOp generalize(DotOp op);
/// The dimension numbers of an `rp.dot`, `rp.dot_general` or `rp.gemm_bias`.
DotDimensionsAttr getDotDimensions(Operation *op);
/// The dimensions of a dot's operand 0 or 1 that it sums over.
ArrayRef<int64_t> summedDimsOf(Operation *op, unsigned side);
inline bool isContraction(Operation *op) {
  return isa<ContractionOpInterface>(op);
}

} // namespace rp

#endif // RP_DIALECT_RP_RPOPS_H
