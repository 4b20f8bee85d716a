// The checks that the ops' type rules share.

#ifndef RP_LIB_DIALECT_RP_IR_CHECK_H
#define RP_LIB_DIALECT_RP_IR_CHECK_H

#include "rp/Dialect/RP/RPOps.h"

/// Starts the definition of an op's type rule. In the body, `op` is the op's
/// adaptor, `check` reports errors, and `results` receives the inferred types.
#define RP_INFER(Op)                                                           \
  static LogicalResult infer(Op::Adaptor op, const Check &check,               \
                             SmallVectorImpl<Type> &results);                  \
  LogicalResult Op::inferReturnTypes(MLIRContext *context,                     \
                                     std::optional<Location> loc, Adaptor op,  \
                                     SmallVectorImpl<Type> &results) {         \
    return infer(op, Check(context, loc, getOperationName()), results);        \
  }                                                                            \
  static LogicalResult infer(Op::Adaptor op, const Check &check,               \
                             SmallVectorImpl<Type> &results)

/// Returns failure from a type rule if `test` fails.
#define RP_REQUIRE(test)                                                       \
  if (failed(test))                                                            \
  return failure()

namespace rp {

/// The checks that type rules share. A check that fails emits a diagnostic.
class Check {
public:
  Check(MLIRContext *context, std::optional<Location> loc, StringRef opName)
      : context(context), loc(loc), opName(opName) {}
  explicit Check(Operation *op)
      : Check(op->getContext(), op->getLoc(), op->getName().getStringRef()) {}

  MLIRContext *getContext() const { return context; }

  template <typename... Args>
  LogicalResult fail(Args &&...args) const {
    return emitOptionalError(loc, "'", opName, "' op ",
                             std::forward<Args>(args)...);
  }

  /// Checks that `dims` are distinct and in [0, `rank`).
  LogicalResult dims(StringRef what, ArrayRef<int64_t> dims,
                     int64_t rank) const;
  /// Checks that a list has `wanted` entries.
  LogicalResult length(StringRef what, size_t found, int64_t wanted) const;
  /// Checks that each value is at least `least`, and too small to cause
  /// overflow.
  LogicalResult atLeast(StringRef what, ArrayRef<int64_t> values,
                        int64_t least) const;
  /// Checks that the types agree. A dynamic size matches any size.
  LogicalResult type(StringRef what, Type found, Type wanted) const;
  /// Checks that there is at least one input, and that all have the same shape.
  LogicalResult sameShapes(ValueRange inputs) const;
  /// Checks that the region takes `arguments` and ends in `rp.return`.
  LogicalResult takes(Region &region, TypeRange arguments) const;
  LogicalResult signature(Region &region, TypeRange arguments,
                          TypeRange returned) const;

  /// A window's attributes, each absent or of the window's rank.
  struct WindowAttributes {
    ArrayRef<int64_t> sizes;
    std::optional<ArrayRef<int64_t>> strides, baseDilations, windowDilations;
    std::optional<DenseIntElementsAttr> padding;
    std::optional<ArrayRef<bool>> reversal;

    Window get() const;
  };
  LogicalResult window(const WindowAttributes &window,
                       ArrayRef<int64_t> input) const;

private:
  MLIRContext *context;
  std::optional<Location> loc;
  StringRef opName;
};

/// The shape in `rp.shape`, or null.
DenseI64ArrayAttr statedShape(mlir::DictionaryAttr attributes);

/// Formats a list for a diagnostic, as in `[2, 3]`.
std::string listed(ArrayRef<int64_t> values);

inline LogicalResult infers(SmallVectorImpl<Type> &results,
                            ArrayRef<int64_t> shape, Type element) {
  results.push_back(RankedTensorType::get(shape, element));
  return success();
}

} // namespace rp

#endif // RP_LIB_DIALECT_RP_IR_CHECK_H
