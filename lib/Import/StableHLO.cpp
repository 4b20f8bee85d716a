#include "Common.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

namespace rp {
namespace {

bool isForeign(Operation *op) { return !op->isRegistered(); }

/// The attributes of an op in generic form, wherever they were written.
NamedAttrList attributesOf(Operation *op) {
  NamedAttrList attributes(op->getAttrs());
  if (auto properties =
          dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute()))
    for (NamedAttribute property : properties)
      attributes.set(property.getName(), property.getValue());
  return attributes;
}

void replace(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

LogicalResult passThrough(Operation *op) {
  if (!llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    return op->emitOpError("must have the results that it has as operands");
  replace(op, op->getOperands());
  return success();
}

/// Replaces `op` by the `rp` op `name` with the same operands and regions.
FailureOr<Operation *> rebuild(Operation *op, OperationName name,
                               NamedAttrList attributes) {
  OpBuilder b(op);
  // Older StableHLO wrote lists as tensors.
  for (NamedAttribute attribute : llvm::to_vector(attributes))
    if (auto list = dyn_cast<DenseIntElementsAttr>(attribute.getValue());
        list && list.getType().getRank() == 1 &&
        attribute.getName() != "value") {
      if (list.getElementType().isSignlessInteger(64))
        attributes.set(
            attribute.getName(),
            b.getDenseI64ArrayAttr(llvm::to_vector(list.getValues<int64_t>())));
      else if (isBool(list.getElementType()))
        attributes.set(
            attribute.getName(),
            b.getDenseBoolArrayAttr(llvm::to_vector(list.getValues<bool>())));
    }

  OperationState state(op->getLoc(), name);
  state.addOperands(op->getOperands());
  state.addTypes(op->getResultTypes());
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  Operation *native = b.create(state);
  replace(op, native->getResults());
  if (native->getPropertiesStorageSize() &&
      failed(native->setPropertiesFromAttribute(
          attributes.getDictionary(b.getContext()),
          [&] { return native->emitOpError(); })))
    return failure();
  native->setAttr(importedAttrName, b.getUnitAttr());
  return native;
}

/// Some custom calls are annotations, and some stand for ops of CHLO.
LogicalResult convertCustomCall(CustomCallOp call, Attribute encoded) {
  StringRef target =
      call.getCallTargetNameAttr() ? call.getCallTargetName() : "";
  if (isPlacementAnnotation(target))
    return passThrough(call);
  auto attributes = dyn_cast_if_present<DictionaryAttr>(encoded);
  if (!attributes || !target.starts_with("mhlo."))
    return success();
  std::optional<RegisteredOperationName> name = nativeName(OperationName(
      target == "mhlo.topk" ? "chlo.top_k" : target, call.getContext()));
  return name ? LogicalResult(rebuild(call, *name, attributes)) : success();
}

LogicalResult convert(Operation *op) {
  Attribute encoded = op->getAttr("mhlo.attributes");
  if (isForeign(op)) {
    StringRef name = op->getName().getStringRef();
    if (name == "sdy.mesh" || name == "sdy.sharding_constraint" ||
        name == "sdy.reshard")
      return passThrough(op);
    NamedAttrList attributes = attributesOf(op);
    if (name == "stablehlo.composite") {
      auto callee = dyn_cast_if_present<FlatSymbolRefAttr>(
          attributes.get("decomposition"));
      if (!callee)
        return op->emitOpError("has no decomposition");
      OpBuilder b(op);
      replace(op, func::CallOp::create(b, op->getLoc(), callee,
                                       op->getResultTypes(), op->getOperands())
                      .getResults());
      return success();
    }
    std::optional<RegisteredOperationName> native = nativeName(op->getName());
    if (!native || name.starts_with("sdy."))
      return op->emitOpError("is not supported");
    FailureOr<Operation *> rebuilt = rebuild(op, *native, attributes);
    if (failed(rebuilt))
      return failure();
    op = *rebuilt;
  }
  auto call = dyn_cast<CustomCallOp>(op);
  return call ? convertCustomCall(call, encoded) : success();
}

LogicalResult checkShapes(Operation *op) {
  SmallVector<Type> types(op->getResultTypes());
  for (Region &region : op->getRegions())
    llvm::append_range(types, region.getArgumentTypes());
  for (Type type : types)
    if (auto shaped = dyn_cast<ShapedType>(type))
      if (failed(checkShape(op->getLoc(),
                            shaped.hasRank() ? shaped.getShape()
                                             : ArrayRef(ShapedType::kDynamic))))
        return failure();
  return success();
}

/// Drops what other dialects attached, so that the result parses without them.
void dropForeignAttributes(ModuleOp module) {
  auto isOpaque = [](NamedAttribute attribute) {
    return isa<OpaqueAttr>(attribute.getValue());
  };
  module.walk([&](func::FuncOp function) {
    auto keptOf = [&](ArrayRef<NamedAttribute> all) {
      return llvm::filter_to_vector(all, std::not_fn(isOpaque));
    };
    for (unsigned i = 0; i < function.getNumArguments(); ++i)
      function.setArgAttrs(
          i, keptOf(function_interface_impl::getArgAttrs(function, i)));
    for (unsigned i = 0; i < function.getNumResults(); ++i)
      function.setResultAttrs(
          i, keptOf(function_interface_impl::getResultAttrs(function, i)));
  });
  module.walk([&](Operation *op) {
    bool isOurs = isa<RPDialect>(op->getDialect());
    op->setDiscardableAttrs(llvm::filter_to_vector(
        op->getDiscardableAttrs(), [&](NamedAttribute attribute) {
          return !isOurs && !isOpaque(attribute);
        }));
  });
}

} // namespace

OwningOpRef<ModuleOp> importStableHLO(llvm::SourceMgr &source,
                                      MLIRContext *context,
                                      PrecisionModel model) {
  loadImportDialects(context);
  FailureOr<StringRef> text = programText(source, context);
  if (failed(text))
    return nullptr;
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
      *text, ParserConfig(context, /*verifyAfterParse=*/false),
      source.getMemoryBuffer(source.getMainFileID())->getBufferIdentifier());
  if (!module ||
      module
          ->walk([](Operation *op) {
            return WalkResult(
                success(succeeded(checkShapes(op)) && succeeded(convert(op))));
          })
          .wasInterrupted() ||
      failed(verify(*module)))
    return nullptr;

  module->walk([&](Operation *op) {
    if (isContraction(op) && op->hasAttr(importedAttrName))
      applyPrecisionModel(op, model);
  });
  dropForeignAttributes(*module);
  return module;
}

} // namespace rp
