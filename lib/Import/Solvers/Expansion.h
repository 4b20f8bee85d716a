// Expands ops and library calls into algorithms made of `rp` ops.

#ifndef RP_LIB_IMPORT_SOLVERS_EXPANSION_H
#define RP_LIB_IMPORT_SOLVERS_EXPANSION_H

#include "rp/Import/Solvers/Tensor.h"

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// Whether the StableHLO op of this name gets expanded. Until then, it is an
/// `rp.custom_call` with the op's name and attributes.
bool isExpandedOp(StringRef name);
/// Whether a custom call with this target gets expanded.
bool isExpandedCall(StringRef target);

/// Expands all such ops and calls. The new dots are marked as imported. As in
/// XLA's expansions, they are tagged `HIGHEST` unless the op has a
/// `precision_config`.
LogicalResult expandAlgorithms(ModuleOp module);

/// One op or call that is being expanded. It has not been verified. Only the
/// first error is reported, and an invalid attribute reads as its first choice.
class Expansion {
public:
  explicit Expansion(CustomCallOp op);

  bool ok() const { return isOk; }
  /// Reports the error `why` unless `holds`. Returns whether no error has
  /// occurred.
  bool require(bool holds, const Twine &why);
  bool requireCounts(size_t operands, size_t results);

  /// These read an attribute of the op or of its `backend_config`. `give`
  /// rejects any attribute that has not been read.
  Attribute take(StringRef name);
  bool flag(StringRef name, std::optional<bool> otherwise = std::nullopt);
  int64_t integer(StringRef name);
  /// Returns the index of the attribute's value in `choices`.
  size_t word(StringRef name, ArrayRef<StringRef> choices);
  /// Reads a LAPACK-style option: the character code of one of `choices`.
  char letter(StringRef name, StringRef choices);

  algorithms::Tensor operand(unsigned number) {
    return algorithms::Tensor::of(b, op.getOperand(number));
  }
  /// Replaces the op, which must have the types of `values`.
  void give(ValueRange values);

  CustomCallOp op;
  algorithms::Steps b;
  StringRef target;

private:
  mlir::NamedAttrList config;
  bool isOk = true;
};

/// Return the expansion rule for the target, or null if there is none.
std::function<void(Expansion &)> findMatrixRule(StringRef target);
std::function<void(Expansion &)> findTensorRule(StringRef target);

} // namespace rp

#endif // RP_LIB_IMPORT_SOLVERS_EXPANSION_H
