// Symbolic sizes: the dimensions that are known only when a program runs.
//
// Each such size has a prime, its stand-in, that takes its place in types. A
// number from a shape is thus a static factor times a product of sizes, and
// multiplying or exactly dividing two such numbers gives the right one. So a
// pass that only reshapes, broadcasts, reduces or compares shapes need not know
// about symbolic sizes. Sums of stand-ins mean nothing, so a sum is a size of
// its own.

#ifndef RP_DIALECT_RP_SIZES_H
#define RP_DIALECT_RP_SIZES_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// The module's array of `#rp.size`.
constexpr StringLiteral sizesAttrName = "rp.sizes";
/// An op that adds, subtracts or compares symbolic sizes, such as a slice along
/// one, states its result's shape in this attribute. That the shape is right
/// becomes a condition on the sizes.
constexpr StringLiteral shapeAttrName = "rp.shape";
/// A custom call whose target is this prefix and a stand-in gives that size the
/// value of its operands. Until then, the size has its largest value.
constexpr StringLiteral setSizePrefix = "rp.set_size.";
/// The host sets this on a module if it will provide the table of sizes.
constexpr StringLiteral takesSizesAttrName = "rp.takes_sizes";

class Sizes {
public:
  Sizes() = default;
  /// The sizes of the module that is or holds `op`.
  explicit Sizes(Operation *op);

  bool empty() const { return all.empty(); }
  ArrayRef<SizeAttr> list() const { return all; }
  ArrayRef<int64_t> getStandIns() const { return standIns; }

  /// The product of the stand-ins in `number`, which is 1 if it is static.
  int64_t symbolsIn(int64_t number) const;
  bool isSymbolic(int64_t number) const { return symbolsIn(number) > 1; }
  bool isSymbolic(ArrayRef<int64_t> numbers) const;
  bool isSymbolic(TypeRange types) const;
  /// Whether an operand, a result or a value in a region depends on a size.
  bool isUsedBy(Operation *op) const;

  /// `number`, when the sizes have these values.
  int64_t valueOf(int64_t number, ArrayRef<int64_t> values) const;
  RankedTensorType typeFor(Type shaped, ArrayRef<int64_t> values) const;
  /// The type, with `?` for each symbolic dimension.
  RankedTensorType withDynamicDims(Type shaped) const;
  /// `number`, when the sizes have their typical values.
  int64_t typical(int64_t number) const { return valueOf(number, typicals); }
  /// `number` in terms of symbols, one for each size.
  mlir::AffineExpr expressionOf(int64_t number) const;
  mlir::AffineMapAttr mapOf(mlir::AffineExpr expression) const;

  /// The value of each size, from those that a call gives. Fails if one is out
  /// of its range.
  llvm::Expected<Dims> evaluate(ArrayRef<int64_t> given) const;
  /// The sizes to give for arguments of `types` to have these shapes.
  llvm::Expected<Dims> findGiven(TypeRange types, ArrayRef<Dims> shapes) const;

  /// Adds a size to the module, and returns its stand-in. A call gives it if
  /// `value` is null.
  int64_t add(StringRef name, mlir::AffineExpr value, int64_t least = 1,
              std::optional<int64_t> typical = std::nullopt,
              int64_t most = INT32_MAX);
  /// The quotient of two numbers from shapes, rounded up. If it is symbolic, it
  /// becomes a size of the module.
  int64_t divideUp(int64_t number, int64_t divisor);
  /// Adds the condition that `value` lies from `least` to `most`, unless the
  /// module has it already.
  void require(mlir::AffineExpr value, int64_t least, int64_t most = INT64_MAX);
  /// Keeps `add` from choosing a stand-in that divides `number`.
  void avoid(int64_t number) { avoided.insert(number); }

private:
  void append(SizeAttr size);

  ModuleOp module;
  SmallVector<SizeAttr> all;
  Dims standIns, typicals;
  DenseSet<int64_t> avoided;
  bool hasSeenModule = false;
};

/// The expression's value. Returns nullopt if it overflows or divides by a
/// number that is not positive.
std::optional<int64_t> evaluate(mlir::AffineExpr expression,
                                ArrayRef<int64_t> values);

/// Reports an error unless `sizes` is a valid value of `rp.sizes`.
LogicalResult verifySizes(Operation *module, Attribute sizes);
/// Reports an error if the module has symbolic sizes, which `what` cannot take.
LogicalResult requireNoSizes(ModuleOp module, StringRef what);

/// The value of `number` as a `tensor<i64>`.
Value buildSize(TensorBuilder &b, int64_t number);

} // namespace rp

#endif // RP_DIALECT_RP_SIZES_H
