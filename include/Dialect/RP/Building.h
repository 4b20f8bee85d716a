// Helpers for passes that build and rearrange `rp` ops.

#ifndef RP_DIALECT_RP_BUILDING_H
#define RP_DIALECT_RP_BUILDING_H

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/RPOps.h"

#include <complex>

namespace rp {

/// A concise builder of `rp` ops, for passes that expand one op into several.
class TensorBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, with its location and its origin.
  explicit TensorBuilder(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {
    setMarks(inheritedFrom(op));
  }

  /// Sets the attributes to add to each op built from now on, unless that op
  /// already has an origin.
  void setMarks(mlir::DictionaryAttr marks);

  template <typename Op, typename... Args>
  Value make(Args &&...args) {
    return Op::create(*this, std::forward<Args>(args)...)->getResult(0);
  }

  /// A constant of `type` whose elements are all `element`.
  Value splat(Type type, Attribute element);
  /// A constant of the type of `like`.
  Value real(Value like, double value);
  Value integer(Value like, int64_t value);

  Value compare(Direction direction, Value lhs, Value rhs);
  Value convert(Value x, Type element);
  Value bitcast(Value x, Type element);
  Value reshape(Value x, ArrayRef<int64_t> shape);
  Value broadcast(Value x, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
  /// The elements from `start` to `limit` along `dim`.
  Value slice(Value x, int64_t dim, int64_t start, int64_t limit);
  /// `x` with zeros after it along `dim`, up to `size`.
  Value padWithZeros(Value x, int64_t dim, int64_t size);
  /// Multiplies `x` by a constant, unless the constant is 1. The imaginary part
  /// of `factor` is ignored unless `x` is complex.
  Value scale(Value x, std::complex<double> factor);
  /// Builds `rp.reduce_precision` if that op can express the format, and
  /// `rp.round` otherwise.
  Value round(Value x, const Format &format);
  /// Reduces with the binary op of this name.
  Value reduce(StringRef combiner, Value x, Value init, ArrayRef<int64_t> dims);
  /// Reduces `axis` to size 1, from its first element to its last.
  Value reduceInOrder(StringRef combiner, Value x, Value init, int64_t axis);
  /// Combines each element with all those before it along `axis`.
  Value cumulate(StringRef combiner, Value x, Value init, int64_t axis);
  /// A copy of the dot or convolution `op` on other operands, with no tags,
  /// algorithm or plan, whose result has elements of type `element`.
  Operation *plainContraction(Operation *op, Value lhs, Value rhs,
                              Type element);
  /// Fills `body` with the op named `combiner`, on two values of type `scalar`.
  void addCombiner(Region &body, StringRef combiner, Type scalar);

private:
  std::shared_ptr<Listener> marker;
};

/// A custom call whose target is this prefix and a number passes its two
/// operands to the host that runs the program.
constexpr StringLiteral observePrefix = "rp.observe.";

/// The element that `value` repeats, if it is a splat constant or a broadcast
/// or reshape of one.
Attribute getSplatElement(Value value);

/// Builds a fusion of copies of `ops`, just before the last of them and with
/// that op's results. Its operands are all the values that `ops` use from
/// outside.
FusionOp buildFusion(ArrayRef<Operation *> ops);
/// Whether the op's regions use a value from outside it.
bool capturesValues(Operation *op);

/// Whether the op is nested in a region that runs on single elements.
bool isInScalarRegion(Operation *op);

/// Builds a new loop over `inputs` and moves the regions of `loop` into it. The
/// caller must update the regions' arguments and returns, and erase `loop`.
WhileOp rebuildWhile(OpBuilder &builder, WhileOp loop, ValueRange inputs);

} // namespace rp

#endif // RP_DIALECT_RP_BUILDING_H
