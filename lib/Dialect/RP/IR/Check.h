// The tests that the ops' type rules share.

#ifndef RP_LIB_DIALECT_RP_IR_CHECK_H
#define RP_LIB_DIALECT_RP_IR_CHECK_H

#include "rp/Dialect/RP/RPOps.h"

/// Opens the definition of an op's type rule, in which `op` is its adaptor,
/// `check` reports on it, and `results` takes the inferred types.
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

/// Leaves a type rule if one of `Check`'s tests fails.
#define RP_REQUIRE(test)                                                       \
  if (failed(test))                                                            \
  return failure()

namespace rp {

/// The tests that type rules share. Each reports what it found.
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

  /// `dims` are distinct and below `rank`.
  LogicalResult dims(StringRef what, ArrayRef<int64_t> dims,
                     int64_t rank) const;
  /// A list has `wanted` entries.
  LogicalResult length(StringRef what, size_t found, int64_t wanted) const;
  /// Each of `values` is at least `least`, and small enough to compute with.
  LogicalResult atLeast(StringRef what, ArrayRef<int64_t> values,
                        int64_t least) const;
  /// The types agree, wherever both have a static size.
  LogicalResult type(StringRef what, Type found, Type wanted) const;
  /// There is an input, and all have one shape.
  LogicalResult sameShapes(ValueRange inputs) const;
  /// The region takes `arguments` and ends in `rp.return`.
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

/// `[2, 3]`, for messages.
std::string listed(ArrayRef<int64_t> values);

inline LogicalResult infers(SmallVectorImpl<Type> &results,
                            ArrayRef<int64_t> shape, Type element) {
  results.push_back(RankedTensorType::get(shape, element));
  return success();
}

} // namespace rp

#endif // RP_LIB_DIALECT_RP_IR_CHECK_H
