// Ops and library calls that are read as the steps of an algorithm.

#ifndef RP_LIB_IMPORT_SOLVERS_EXPANSION_H
#define RP_LIB_IMPORT_SOLVERS_EXPANSION_H

#include "Tensor.h"

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// Whether StableHLO's op of this name is one. Until it is expanded, it is an
/// `rp.custom_call` of that name with the op's attributes.
bool isExpandedOp(StringRef name);
/// Whether the custom call of this target is one.
bool isExpandedCall(StringRef target);

/// Expands them all. Their dots are tagged `HIGHEST`, as in XLA's expansions,
/// unless the op has a `precision_config`; they are marked as imported.
LogicalResult expandAlgorithms(ModuleOp module);

/// One of them, while it is expanded. Nothing about it has been verified. After
/// the first error, which it reports, attributes read as their first choice.
class Expansion {
public:
  explicit Expansion(CustomCallOp op);

  bool ok() const { return isOk; }
  /// Reports that the op `why`, unless `holds`; gives whether all is well.
  bool require(bool holds, const Twine &why);
  bool requireCounts(size_t operands, size_t results);

  /// Attributes, of the op or of its `backend_config`. Any that is not read is
  /// refused.
  Attribute take(StringRef name);
  bool flag(StringRef name, std::optional<bool> otherwise = std::nullopt);
  int64_t integer(StringRef name);
  /// The position of its value among the choices.
  size_t word(StringRef name, ArrayRef<StringRef> choices);
  /// As LAPACK takes a choice.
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

/// Null if there is none for the target.
std::function<void(Expansion &)> findMatrixRule(StringRef target);
std::function<void(Expansion &)> findTensorRule(StringRef target);

} // namespace rp

#endif // RP_LIB_IMPORT_SOLVERS_EXPANSION_H
