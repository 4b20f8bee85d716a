// Rejects ops that are valid in `rp` but not in StableHLO.

#include "../Common/Common.h"

#include "rp/Dialect/RP/Precision.h"

using namespace mlir;

namespace rp {
namespace {

bool hasOnlyDefaultTags(Operation *op) {
  auto tags = op->getAttrOfType<ArrayAttr>(precisionAttrName);
  return !tags ||
         llvm::all_of(tags.getAsRange<PrecisionAttr>(), [](PrecisionAttr tag) {
           return tag.getValue() == Precision::DEFAULT;
         });
}

} // namespace

bool isHarmless(Operation *op, NamedAttribute attribute) {
  StringRef name = attribute.getName();
  // Frameworks use these only to describe placement, layout and origin.
  if (name.starts_with("_") ||
      (name.contains('.') &&
       llvm::is_contained<StringRef>(
           {"jax", "mhlo", "rp", "sdy", "tf", "torch", "xla"},
           name.split('.').first)) ||
      name == "xla_shape" || name == "result_layout")
    return true;
  if (isa<TopKOp>(op))
    return name == "is_stable" ||
           (name == "largest" &&
            attribute.getValue() == BoolAttr::get(op->getContext(), true));
  return isa<CustomCallOp>(op) &&
         llvm::is_contained<StringRef>(
             {"api_version", "backend_config", "called_computations",
              "has_side_effect", "operand_layouts", "output_operand_aliases",
              "result_layouts"},
             name);
}

LogicalResult checkStableHLO(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (attribute.getName() != accuracyAttrName && !isHarmless(op, attribute))
      return op->emitOpError("has the attribute '")
             << attribute.getName().getValue() << "', which is not supported";

  auto invalid = [&] { return op->emitOpError("is not valid StableHLO: "); };
  if (isa<AbsOp, SignOp>(op) &&
      elementOf(op->getOperand(0)).isUnsignedInteger())
    return invalid() << "it takes no unsigned integers, but has "
                     << op->getOperand(0).getType();
  if (isa<IotaOp>(op) && isBool(elementOf(op->getResult(0))))
    return invalid() << "its result cannot be boolean";
  if (isContraction(op) && op->getAttr(algorithmAttrName) &&
      !hasOnlyDefaultTags(op))
    return invalid() << "with an algorithm, each precision must be DEFAULT";
  if (isa<DynamicSliceOp, DynamicUpdateSliceOp>(op) &&
      !llvm::all_equal(
          op->getOperands().take_back(rankOf(op->getOperand(0))).getTypes()))
    return invalid() << "its start indices have different types";
  return success();
}

} // namespace rp
