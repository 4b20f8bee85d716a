// Follows the integers that a program computes from its shapes.

#ifndef RP_LIB_IMPORT_STABLEHLO_SHAPES_SIZEVALUES_H
#define RP_LIB_IMPORT_STABLEHLO_SHAPES_SIZEVALUES_H

#include "rp/Codegen/Evaluation/Extent.h"
#include "rp/Dialect/RP/Sizes.h"

#include <map>

namespace rp {

/// The elements of a small integer or boolean tensor.
using SizeList = SmallVector<Extent>;

/// Adds to the module each symbolic size and each condition that it needs.
class SizeValues {
public:
  explicit SizeValues(ModuleOp module);

  /// Returns a new size that each call gives.
  int64_t addGiven(StringRef name) { return sizes.add(name, nullptr); }
  bool isSymbolic(ArrayRef<int64_t> shape) const {
    return sizes.isSymbolic(shape);
  }
  /// These convert between a number in a shape and its value.
  Extent valueOf(int64_t number) const;
  int64_t numberOf(const Extent &value);

  /// Returns null if the elements are not known.
  const SizeList *find(Value x) const;
  void set(Value x, SizeList elements) { known[x] = std::move(elements); }
  /// Finds the elements of the op's result, if they follow from its operands'.
  void evaluate(Operation *op);

  /// The quotient, rounded towards zero, if it can be expressed.
  std::optional<Extent> divide(const Extent &x, const Extent &divisor);
  /// Makes `x >= 0` a condition. Returns false if it can never hold.
  bool requireNonNegative(const Extent &x);
  /// If `x` is 0 only when the given size `standIn` equals an expression of the
  /// others, uses that expression in its place from now on, and returns true.
  bool solveFor(int64_t standIn, const Extent &x);

private:
  mlir::AffineExpr expressionOf(const Extent &x) const;
  Extent solved(const Extent &x) const;
  bool isNonNegative(const Extent &x) const;
  std::optional<Extent> compare(Direction direction, const Extent &gap) const;
  /// One element of a pointwise op. A null operand is not known.
  std::optional<Extent> apply(Operation *op, ArrayRef<const Extent *> operands);
  std::optional<SizeList> move(Operation *op) const;

  Sizes sizes;
  DenseMap<Value, SizeList> known;
  /// The stand-in of each sum, by its terms and a divisor.
  std::map<std::pair<Dims, int64_t>, int64_t> standIns;
  /// The value of each stand-in that equals an expression of other sizes.
  std::map<int64_t, Extent> definitions;
  SmallVector<Extent> nonNegative;
};

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_SHAPES_SIZEVALUES_H
