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

/// The sizes of a dot or a convolution, viewed as `batches` matrix products. A
/// dynamic size counts as very large.
struct MatrixSizes {
  static MatrixSizes of(Operation *op);
  int64_t batches, rows, columns, depth;
};

/// The number of results of an `rp.quantize` with this `format`, which may be
/// null or invalid.
unsigned countQuantizeResults(Attribute format);

} // namespace rp

#include "rp/Dialect/RP/RPInterfaces.h.inc"

#define GET_OP_CLASSES
#include "rp/Dialect/RP/RPOps.h.inc"

namespace rp {

/// Whether the op is `Pointwise`, or a bitcast between types of one width.
bool isPointwise(Operation *op);

/// Whether the op only changes which element of its first operand is read.
inline bool isView(Operation *op) { return isa<ViewOpInterface>(op); }

inline bool isDecoding(Operation *op) {
  return op->hasTrait<trait::Decoding>();
}

inline bool isUpdate(Operation *op) { return op->hasTrait<trait::Update>(); }

inline bool isControlFlow(Operation *op) {
  return op->hasTrait<trait::ControlFlow>();
}

/// Whether this is an `rp` op whose regions become part of its kernel.
bool hasKernelRegions(Operation *op);

/// Whether all operands and results are tensors of static shape.
bool isStatic(Operation *op);
/// Reports an error if the op is an `rp` op that is not static. `what` names
/// the feature that needs static shapes.
LogicalResult requireStatic(Operation *op, StringRef what);
/// Applies `requireStatic` to each op within `root`.
LogicalResult requireAllStatic(Operation *root, StringRef what);

/// Whether each element of `value` is read only to compute the element of
/// `root` at the same row-major position.
bool isReadInStep(Value value, Value root);

/// The operand of a stochastic op that counts its earlier runs, or null.
Value getRunCount(Operation *op);

/// Reports an error on `function` unless all `types` are static tensors that
/// `rp` supports.
LogicalResult verifySignature(Operation *function, TypeRange types);

/// The values that a single-block region returns.
inline OperandRange returnedBy(Region &region) {
  return region.front().getTerminator()->getOperands();
}

/// If the region only returns `op(first argument, second argument)`, returns
/// that op, and otherwise null. A sum or product may have its operands swapped.
Operation *getSoleCombiner(Region &region);

/// Whether a `reduce` or a `reduce_window` is a long sum or product of floats
/// narrower than f32, which runs in f32 and is rounded once.
bool runsInF32(Operation *op);
/// The element type of the reduction's first running value.
Type getRunningType(Operation *op);

/// The identity element of the reduction's combiner, or null if the reduction
/// must not be reordered.
TypedAttr getReorderableIdentity(ReduceOp op);

/// What `rp.custom_call` can check.
enum class CheckKind { Equal, Close, AlmostEqual };
std::optional<CheckKind> getCheckKind(StringRef target);

/// One dimension of a window that slides over a padded, dilated tensor.
struct WindowDim {
  int64_t size = 1, stride = 1, low = 0, high = 0;
  int64_t baseDilation = 1, windowDilation = 1;
  bool reversed = false;

  /// How many windows fit over `input` elements. The count is dynamic if either
  /// size is dynamic.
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

/// A cumulative reduction as JAX writes it: along one axis, window i covers the
/// elements up to i or, if reversed, the elements from i on.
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
/// The tensor from which a dot's running sums start, or null.
inline Value getInitial(Operation *op) {
  return isContraction(op) && op->getNumOperands() == 3 &&
                 isFloat(elementOf(op->getOperand(2)))
             ? op->getOperand(2)
             : Value();
}
/// Whether the op is a contraction of codes, whose scales are further operands.
inline bool hasScales(Operation *op) {
  return isContraction(op) && op->getNumOperands() > 3;
}

} // namespace rp

#endif // RP_DIALECT_RP_RPOPS_H
