// Finds the ops and calls that are expanded, and reads their attributes.

#include "Expansion.h"

#include "../Common/Common.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Dialect/RP/Precision.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

std::function<void(Expansion &)> findExpansion(StringRef target) {
  std::function<void(Expansion &)> rule = findMatrixRule(target);
  return rule ? rule : findTensorRule(target);
}

/// JAX's calls back to Python, of which `jax.debug.print` makes one.
bool isPythonCallback(StringRef target) {
  return target.starts_with("xla_") && target.contains("python_") &&
         target.ends_with("pu_callback");
}

LogicalResult dropCallback(CustomCallOp op) {
  if (op.getNumResults() > 0)
    return op.emitError("a callback to Python that gives results, such as "
                        "jax.pure_callback, is not supported");
  emitWarning(op.getLoc(),
              "a callback to Python, such as jax.debug.print, is dropped");
  op.erase();
  return success();
}

LogicalResult expand(CustomCallOp op) {
  if (isPythonCallback(op.getCallTargetName()))
    return dropCallback(op);
  Expansion call(op);
  for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults())) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    call.require(
        type && type.hasStaticShape() && isWithinLimits(type) &&
            isElement(type.getElementType()),
        llvm::formatv("does not support an operand or result of type {0}",
                      value.getType()));
  }
  if (call.ok())
    findExpansion(call.target)(call);
  return success(call.ok());
}

} // namespace

Expansion::Expansion(CustomCallOp op)
    : op(op), b(op, {}), target(op.getCallTargetName()) {
  for (StringRef name : {"backend_config", "mhlo.backend_config"})
    if (auto fields = op->getAttrOfType<DictionaryAttr>(name))
      for (NamedAttribute field : fields)
        config.set(field.getName(), field.getValue());
  Attribute highest = PrecisionAttr::get(b.getContext(), Precision::HIGHEST),
            given = take(precisionAttrName);
  b.tags =
      given ? dyn_cast<ArrayAttr>(given) : b.getArrayAttr({highest, highest});
  require(b.tags && llvm::all_of(b.tags, llvm::IsaPred<PrecisionAttr>),
          "has a precision_config that is not a list of tags");
}

bool Expansion::require(bool holds, const Twine &why) {
  if (isOk && !holds)
    emitError(op.getLoc(), "'") << target << "' " << why;
  return isOk &= holds;
}

bool Expansion::requireCounts(size_t operands, size_t results) {
  return require(
      op.getNumOperands() == operands && op.getNumResults() == results,
      llvm::formatv(
          "needs {0} operand(s) and {1} result(s), but has {2} and {3}",
          operands, results, op.getNumOperands(), op.getNumResults()));
}

Attribute Expansion::take(StringRef name) {
  Attribute value = config.erase(name);
  return value ? value : op->removeDiscardableAttr(name);
}

bool Expansion::flag(StringRef name, std::optional<bool> otherwise) {
  Attribute value = take(name);
  auto given = dyn_cast_if_present<BoolAttr>(value);
  require(given || (!value && otherwise),
          "needs the attribute '" + name + "' to be true or false");
  return given ? given.getValue() : otherwise.value_or(false);
}

int64_t Expansion::integer(StringRef name) {
  auto value = dyn_cast_if_present<IntegerAttr>(take(name));
  return require(value && value.getValue().getBitWidth() <= 64,
                 "needs an integer for the attribute '" + name + "'")
             ? value.getValue().getSExtValue()
             : 0;
}

size_t Expansion::word(StringRef name, ArrayRef<StringRef> choices) {
  // In generic form it is `#stablehlo<kind WORD>`, or has `kind<WORD>`.
  Attribute value = take(name);
  StringRef text;
  if (auto opaque = dyn_cast_if_present<OpaqueAttr>(value))
    text = opaque.getAttrData().rtrim("> ");
  else if (auto string = dyn_cast_if_present<StringAttr>(value))
    text = string.getValue();
  const auto *found =
      llvm::find(choices, text.substr(text.find_last_of("< ") + 1));
  return require(found != choices.end(), "needs the attribute '" + name +
                                             "' to be one of " +
                                             llvm::join(choices, ", "))
             ? found - choices.begin()
             : 0;
}

char Expansion::letter(StringRef name, StringRef choices) {
  int64_t code = integer(name);
  return require(llvm::is_contained(choices, code),
                 "needs the attribute '" + name +
                     "' to be the code of one of the letters " + choices)
             ? static_cast<char>(code)
             : choices.front();
}

void Expansion::give(ValueRange values) {
  for (auto [declared, value] : llvm::zip_equal(op.getResults(), values))
    require(declared.getType() == value.getType(),
            llvm::formatv("has a result of type {0}, but gives {1}",
                          declared.getType(), value.getType()));
  for (NamedAttribute field : config)
    require(false, "has the attribute '" + field.getName().getValue() +
                       "', which is not supported");
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    require(isHarmless(op, attribute), "has the attribute '" +
                                           attribute.getName().getValue() +
                                           "', which is not supported");
  if (!isOk)
    return;
  op.replaceAllUsesWith(values);
  op.erase();
}

bool isExpandedOp(StringRef name) {
  return (name.starts_with("stablehlo.") || name.starts_with("chlo.")) &&
         findExpansion(name);
}

bool isExpandedCall(StringRef target) {
  return isPythonCallback(target) || findExpansion(target);
}

LogicalResult expandAlgorithms(ModuleOp module) {
  SmallVector<CustomCallOp> calls;
  module.walk([&](CustomCallOp op) {
    if (op.getCallTargetNameAttr() && isExpandedCall(op.getCallTargetName()))
      calls.push_back(op);
  });
  if (calls.empty())
    return success();
  for (CustomCallOp op : calls)
    if (failed(expand(op)))
      return failure();
  // A call's comparator is a function that ends in `rp.return`, like a region.
  // It has been copied by now, so erase it.
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    if (function.getBody().hasOneBlock() && !function.front().empty() &&
        isa<ReturnOp>(function.front().back()))
      function.erase();
  return success();
}

} // namespace rp
