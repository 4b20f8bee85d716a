// Reads StableHLO.

#include "../Common/Common.h"
#include "../Common/Replicas.h"
#include "../Solvers/Expansion.h"
#include "Quantization.h"
#include "Shapes/DynamicShapes.h"
#include "Sharding.h"
#include "StubContext.h"
#include "TestPrograms.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Rewrites.h"
#include "rp/Transforms/Traced.h"

using namespace mlir;

namespace rp {
namespace {

bool isForeign(Operation *op) { return !op->isRegistered(); }

void replace(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

LogicalResult passThrough(Operation *op) {
  if (!llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    return op->emitOpError("must have the same result types as operand types");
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
        attribute.getName() != "value" &&
        attribute.getName() != groupsAttrName) {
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
  // The remaining attributes are checked after the op has been verified.
  for (NamedAttribute attribute : attributes)
    if (!llvm::is_contained(name.getAttributeNames(), attribute.getName()))
      native->setDiscardableAttr(attribute.getName(), attribute.getValue());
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
  if (!attributes || !target.starts_with("mhlo.")) {
    // Add the function's location for error messages. Within JAX's own
    // functions, only the function has a source location.
    if (Operation *function = call->getParentOfType<func::FuncOp>();
        function && !isExpandedCall(target) &&
        !call.getLoc()->findInstanceOf<FileLineColRange>())
      call->setLoc(CallSiteLoc::get(call.getLoc(), function->getLoc()));
    return success();
  }
  std::optional<RegisteredOperationName> name = nativeName(OperationName(
      target == "mhlo.topk" ? "chlo.top_k" : target, call.getContext()));
  return name ? LogicalResult(rebuild(call, *name, attributes)) : success();
}

/// The region of an `all_reduce` is isolated, so it needs its own constants.
void cloneConstantsInto(AllReduceOp op) {
  op->walk([&](Operation *user) {
    for (OpOperand &use : user->getOpOperands())
      if (auto constant = use.get().getDefiningOp<ConstantOp>();
          constant && user != op && !op->isAncestor(constant))
        use.set(OpBuilder(user).clone(*constant)->getResult(0));
  });
}

LogicalResult convert(Operation *op) {
  if (isCheckOp(op->getName()) || isUniformConversion(op->getName()) ||
      isDynamicOp(op->getName().getStringRef()))
    return success();
  Attribute encoded = op->getAttr("mhlo.attributes");
  if (isForeign(op)) {
    StringRef name = op->getName().getStringRef();
    if (name == "sdy.mesh" && isa<ModuleOp>(op->getParentOp()))
      return success();
    if (name == "sdy.sharding_constraint" || name == "sdy.reshard")
      return passThrough(op);
    if (name == "sdy.manual_computation")
      return expandManualComputation(op);
    NamedAttrList attributes = attributesOf(op);
    if (name == "stablehlo.composite") {
      auto callee = dyn_cast_if_present<FlatSymbolRefAttr>(
          attributes.get("decomposition"));
      if (!callee)
        return op->emitOpError("has no decomposition");
      TensorBuilder b(op);
      replace(op, func::CallOp::create(b, callee, op->getResultTypes(),
                                       op->getOperands())
                      .getResults());
      return success();
    }
    std::optional<RegisteredOperationName> native = nativeName(op->getName());
    if (std::string target =
            name.starts_with("chlo.")
                ? name.str()
                : ("stablehlo." + op->getName().stripDialect()).str();
        isExpandedOp(target) && op->getNumRegions() == 0) {
      attributes.set("call_target_name",
                     StringAttr::get(op->getContext(), target));
      native = RegisteredOperationName::lookup(CustomCallOp::getOperationName(),
                                               op->getContext());
    }
    if (!native || name.starts_with("sdy."))
      return op->emitOpError("is not supported");
    FailureOr<Operation *> rebuilt = rebuild(op, *native, attributes);
    if (failed(rebuilt))
      return failure();
    op = *rebuilt;
    if (name.ends_with(".partition_id"))
      op->setAttr(partitionAttrName, UnitAttr::get(op->getContext()));
  }
  widenToRegion(op);
  if (auto reduce = dyn_cast<AllReduceOp>(op))
    cloneConstantsInto(reduce);
  auto call = dyn_cast<CustomCallOp>(op);
  return call ? convertCustomCall(call, encoded) : success();
}

LogicalResult checkShapes(Operation *op, bool mayBeDynamic) {
  SmallVector<Type> types(op->getResultTypes());
  for (Region &region : op->getRegions())
    llvm::append_range(types, region.getArgumentTypes());
  for (Type type : types)
    if (auto shaped = dyn_cast<ShapedType>(type)) {
      Dims shape(shaped.hasRank() ? shaped.getShape()
                                  : ArrayRef(ShapedType::kDynamic));
      if (mayBeDynamic && shaped.hasRank())
        llvm::replace(shape, ShapedType::kDynamic, int64_t{1});
      if (failed(checkShape(op->getLoc(), shape)))
        return failure();
    }
  return success();
}

/// Turns the foreign ops into `rp` ops of static or symbolic shapes.
LogicalResult convertAll(ModuleOp module, const EntryShapes &entry) {
  auto forEachOp = [&](function_ref<LogicalResult(Operation *)> step) {
    return failure(
        module.walk([&](Operation *op) { return WalkResult(step(op)); })
            .wasInterrupted());
  };
  bool isDynamic = hasDynamicShapes(module);
  if (failed(forEachOp([&](Operation *op) {
        return failed(checkShapes(op, isDynamic)) ? failure() : convert(op);
      })))
    return failure();
  return failure(isDynamic && (failed(resolveShapes(module, entry)) ||
                               failed(forEachOp([](Operation *op) {
                                 return checkShapes(op, false);
                               }))));
}

/// Removes the meshes and any device count other than 1, which are not needed
/// once the ids number devices.
LogicalResult verifyAndNumberDevices(ModuleOp module) {
  auto takeCount = [&](StringRef name) {
    auto count = module->getAttrOfType<IntegerAttr>(name);
    if (count && !count.getValue().isOne())
      module->removeAttr(name);
    return count ? static_cast<int64_t>(
                       count.getValue().getLimitedValue(maxReplicas))
                 : 1;
  };
  // JAX writes no count for an abstract mesh, which has no real devices.
  int64_t partitions = takeCount("mhlo.num_partitions");
  for (Operation &op : llvm::make_early_inc_range(module.getOps())) {
    if (op.getName().getStringRef() != "sdy.mesh")
      continue;
    partitions = std::max(partitions, countDevices(&op));
    if (failed(passThrough(&op)))
      return failure();
  }
  return failed(verify(module))
             ? failure()
             : numberDevices(module, takeCount("mhlo.num_replicas"),
                             partitions);
}

/// Drops what other dialects attached, so that the result parses without them.
void dropForeignAttributes(ModuleOp module) {
  auto isOpaque = [](NamedAttribute attribute) {
    return attribute.getValue()
        .walk([](OpaqueAttr) { return WalkResult::interrupt(); })
        .wasInterrupted();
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
          return isOurs ? attribute.getName().strref().starts_with("rp.") &&
                              attribute.getName() != importedAttrName
                        : !isOpaque(attribute);
        }));
  });
}

bool needsStubs(StringRef text) {
  return text.contains("!quant.") ||
         llvm::any_of(stubDialectNames,
                      [&](StringRef name) { return text.contains(name); });
}

} // namespace

OwningOpRef<ModuleOp> importStableHLO(llvm::SourceMgr &source,
                                      MLIRContext *context,
                                      PrecisionModel model,
                                      const EntryShapes &entry) {
  context->loadDialect<RPDialect, func::FuncDialect>();
  FailureOr<StringRef> text = programText(source, context);
  if (failed(text))
    return nullptr;
  if (!hasStubDialects(context) && !isBytecode(*text) && needsStubs(*text)) {
    StubContext own(context);
    return copyInto(context, importStableHLO(source, &own, model, entry).get());
  }
  std::string packed = isBytecode(*text) ? "" : packBooleans(*text);
  OwningOpRef<ModuleOp> module = parseParts(
      packed.empty() ? *text : packed,
      source.getMemoryBuffer(source.getMainFileID())->getBufferIdentifier(),
      context);
  if (!module && isBytecode(*text))
    emitError(UnknownLoc::get(context),
              "the bytecode is damaged, or is not one that rp-opt wrote");
  if (!module || failed(flattenTuples(*module)) ||
      failed(convertAll(*module, entry)) ||
      failed(lowerQuantizedTypes(*module)) || failed(lowerCheckOps(*module)))
    return nullptr;
  pinLocations(*module);
  if (failed(expandAlgorithms(*module)) ||
      failed(verifyAndNumberDevices(*module)))
    return nullptr;
  decomposeAttention(*module);
  inlineLayers(*module);

  WalkResult walked = module->walk([&](Operation *op) -> WalkResult {
    if (!op->hasAttr(importedAttrName)) {
      if (isContraction(op))
        reapplyPrecisionModel(op, model);
      return success();
    }
    if (failed(checkStableHLO(op)))
      return failure();
    if (isContraction(op))
      applyPrecisionModel(op, model);
    return honourAccuracy(op);
  });
  if (walked.wasInterrupted())
    return nullptr;
  dropForeignAttributes(*module);
  return module;
}

} // namespace rp
