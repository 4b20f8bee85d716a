// Writes a program as StableHLO.

#include "Export.h"
#include "StubContext.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Collectives.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Passes.h"

using namespace mlir;

namespace rp {
namespace {

/// `#rp.gather<...>` as `#stablehlo.gather<...>`.
Attribute toForeign(Attribute attribute) {
  MLIRContext *context = attribute.getContext();
  if (auto array = dyn_cast<ArrayAttr>(attribute))
    return ArrayAttr::get(context, llvm::map_to_vector(array, toForeign));
  if (!isa<RPDialect>(attribute.getDialect()))
    return attribute;
  std::string text;
  llvm::raw_string_ostream(text) << attribute;
  StringRef body = text;
  if (!body.consume_front("#rp."))
    body = body.drop_front(strlen("#rp<")).drop_back();
  return OpaqueAttr::get(StringAttr::get(context, "stablehlo"), body,
                         NoneType::get(context));
}

/// Stores a long boolean constant as i8. MLIR releases disagree on the
/// hexadecimal encoding of booleans, but not of i8.
void storeAsBytes(ConstantOp op) {
  auto values = cast<DenseElementsAttr>(op.getValue());
  if (!isBool(values.getElementType()) ||
      !OpPrintingFlags().shouldPrintElementsAttrWithHex(values))
    return;
  TensorBuilder b(op);
  Value bytes = b.make<ConstantOp>(values.mapValues(
      b.getI8Type(), [](const APInt &bit) { return bit.zext(8); }));
  op.replaceAllUsesWith(b.convert(bytes, values.getElementType()));
  op.erase();
}

/// Rewrites or rejects whatever StableHLO cannot express.
LogicalResult prepare(Operation *op) {
  Builder b(op);
  if (auto round = dyn_cast<RoundOp>(op))
    return spellOutRounding(round);
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    storeAsBytes(constant);
    return success();
  }
  if (isa<CopyOp>(op)) {
    op->replaceAllUsesWith(op->getOperands());
    op->erase();
    return success();
  }
  if (isa<CustomCallOp>(op))
    op->setAttr("has_side_effect", b.getBoolAttr(true));
  if (isCollective(op))
    op->removeAttr("constrain_layout");
  if (isa<SortOp>(op))
    op->setAttr("is_stable", b.getBoolAttr(true));
  if (!isContraction(op))
    return success();
  if (getPlan(op))
    return op->emitOpError("has a plan, which cannot be exported; export the "
                           "program before --rp-plan-contractions");

  // Remove what a precision model added, and keep what the source program said.
  TensorCoreAttr core = getTensorCore(op);
  if (core && core.getValue().widens && op->hasAttr(sourceTagsAttrName)) {
    op->removeAttr(accumulateAttrName);
    if (op->getAttr(algorithmAttrName))
      op->removeAttr(sourceTagsAttrName);
  } else if (core) {
    return op->emitOpError("has a tensor core, which cannot be exported");
  }
  if (op->getAttr(accumulateAttrName))
    return op->emitOpError(
        "has an accumulator format, which cannot be exported");
  auto tags = op->getAttrOfType<ArrayAttr>(precisionAttrName);
  if (auto written =
          dyn_cast_if_present<ArrayAttr>(op->removeAttr(sourceTagsAttrName))) {
    // Any algorithm here was derived from these tags by a precision model.
    op->removeAttr(algorithmAttrName);
    if (!written.empty())
      op->setAttr(precisionAttrName, written);
  } else if (op->getAttr(algorithmAttrName)) {
    op->removeAttr(precisionAttrName);
    if (!isa<DotGeneralOp>(op))
      return op->emitOpError(
          "has an algorithm, which StableHLO takes on dot_general alone; run "
          "--rp-expand-precision first");
  } else if ((!tags || tags.empty()) && elementOf(op->getOperand(0)).isF32()) {
    // In `rp`, no tag means full f32. An accelerator needs HIGHEST for that.
    Attribute highest = PrecisionAttr::get(b.getContext(), Precision::HIGHEST);
    op->setAttr(precisionAttrName, b.getArrayAttr({highest, highest}));
  }
  return success();
}

LogicalResult rename(Operation *op) {
  if (!isa<RPDialect>(op->getDialect()))
    return success();
  std::string name = foreignName(op->getName());
  if (name.empty())
    return op->emitOpError("cannot be exported");
  OperationState state(op->getLoc(), name, op->getOperands(),
                       op->getResultTypes());
  for (NamedAttribute attribute : op->getAttrDictionary())
    state.addAttribute(attribute.getName(), toForeign(attribute.getValue()));
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  op->replaceAllUsesWith(OpBuilder(op).create(state));
  op->erase();
  return success();
}

} // namespace

LogicalResult exportStableHLO(ModuleOp module, raw_ostream &os) {
  if (!hasStubDialects(module.getContext())) {
    StubContext own(module.getContext());
    OwningOpRef<ModuleOp> copy = copyInto(&own, module);
    return copy ? exportStableHLO(*copy, os) : failure();
  }
  auto forEachOp = [&](function_ref<LogicalResult(Operation *)> step) {
    return failure(
        module.walk([&](Operation *op) { return WalkResult(step(op)); })
            .wasInterrupted());
  };
  dropRequirements(module);
  module.walk([](SizeOp op) {
    TensorBuilder b(op);
    op.replaceAllUsesWith(b.splat(op.getType(), op.getNumberAttr()));
    op.erase();
  });
  MLIRContext *context = module.getContext();
  PassManager gather(context), expand(context), tidy(context);
  gather.addPass(createInlinePass());
  gather.addPass(createTileAttentionPass());
  gather.addPass(createQuantizePass());
  expand.addPass(createExpandBlockFormatsPass({.contractions = true}));
  tidy.addPass(createCSEPass());
  if (failed(requireAllStatic(module, "the export")) ||
      failed(requireNoSizes(module, "the export")) ||
      failed(gather.run(module)))
    return failure();
  // XLA does not compile quantized types. Formats are expanded after this, so
  // that a recipe's fixed scales do not become such types.
  findUniformTypes(module);
  if (failed(expand.run(module)) || failed(forEachOp(spellOutCodes)) ||
      failed(forEachOp(prepare)) || failed(tidy.run(module)) ||
      failed(forEachOp(writeUniformOp)) || failed(forEachOp(rename)))
    return failure();
  module.print(os);
  return success();
}

} // namespace rp
