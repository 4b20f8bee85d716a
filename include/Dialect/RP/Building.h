// Helpers for passes that build and rearrange `rp` ops.

#ifndef RP_DIALECT_RP_BUILDING_H
#define RP_DIALECT_RP_BUILDING_H

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/RPOps.h"

#include <complex>

namespace rp {

/// Builds `rp` ops in few words, for passes that spell one op out as several.
class TensorBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, with its location and its origin.
  explicit TensorBuilder(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {
    setMarks(inheritedFrom(op));
  }

  /// Each op that is built from now on gets these, unless it has an origin.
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
  /// `x` times a constant, which is not applied if it is 1. Only a complex `x`
  /// sees its imaginary part.
  Value scale(Value x, std::complex<double> factor);
  /// `rp.reduce_precision` where that is what the format means, else
  /// `rp.round`.
  Value round(Value x, const Format &format);
  /// Reduces with the binary op of this name.
  Value reduce(StringRef combiner, Value x, Value init, ArrayRef<int64_t> dims);
  /// Combines each element with all those before it along `axis`.
  Value cumulate(StringRef combiner, Value x, Value init, int64_t axis);
  /// A copy of the dot or convolution `op` on other operands, with no tags,
  /// algorithm or plan, whose result has elements of type `element`.
  Operation *plainContraction(Operation *op, Value lhs, Value rhs,
                              Type element);

private:
  void addCombiner(Region &body, StringRef combiner, Type scalar);

  std::shared_ptr<Listener> marker;
};

/// A custom call of this target, with a number after it, shows its two operands
/// to whoever runs the program.
constexpr StringLiteral observePrefix = "rp.observe.";

/// The element that `value` repeats, if it is a splat constant or a broadcast
/// or reshape of one.
Attribute getSplatElement(Value value);

/// Builds, before the last of `ops`, a fusion of copies of them that gives that
/// op's results. It takes as operands all that they use from outside.
FusionOp buildFusion(ArrayRef<Operation *> ops);
/// Whether the op's regions use a value from outside it.
bool capturesValues(Operation *op);

/// The op lies, at any depth, in a region that runs on single elements.
bool isInScalarRegion(Operation *op);

/// Replaces `loop` by one over `inputs`, into which its regions move. The
/// caller adapts their arguments and returns, and erases `loop`.
WhileOp rebuildWhile(OpBuilder &builder, WhileOp loop, ValueRange inputs);

} // namespace rp

#endif // RP_DIALECT_RP_BUILDING_H
