// Implements `result_accuracy`, which uses the same words in StableHLO and HLO.

#include "Common.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Emit/Rounding.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace rp {
namespace {

/// The error bound from docs/semantics.md, and the bound for a result that is
/// computed in a wider type and then rounded.
constexpr double usualUlps = 3, narrowedUlps = 1;

double fieldOf(StringRef text, StringRef name) {
  SmallVector<StringRef> match;
  double value = 0;
  bool isFound =
      llvm::Regex((name + " *= *([0-9.eE+-]+)").str()).match(text, &match) &&
      !match[1].getAsDouble(value);
  return isFound ? value : 0;
}

void computeInF64(Operation *op) {
  TensorBuilder b(op);
  Value result = op->getResult(0);
  op->setOperand(0, b.convert(op->getOperand(0), b.getF64Type()));
  result.setType(op->getOperand(0).getType());
  b.setInsertionPointAfter(op);
  Value narrow = b.convert(result, b.getF32Type());
  result.replaceAllUsesExcept(narrow, narrow.getDefiningOp());
}

} // namespace

LogicalResult honourAccuracy(Operation *op) {
  Attribute asked = op->removeAttr(accuracyAttrName);
  if (!asked)
    return success();
  std::string text;
  llvm::raw_string_ostream(text) << asked;
  auto says = [&](StringRef word) {
    return StringRef(text).contains_insensitive(word);
  };
  if (!op->hasTrait<trait::Transcendental>() || op->getNumOperands() != 1 ||
      !(says("default") || says("highest") || says("tolerance")))
    return op->emitOpError("has a result_accuracy that is not supported: ")
           << asked;
  Type type = elementOf(op->getResult(0));
  if (says("default") || (isa<SqrtOp>(op) && isFloat(type)))
    return success();
  if (says("tolerance")) {
    // An absolute tolerance cannot be promised over the whole range.
    double allowed = isFloat(type)
                         ? std::max(fieldOf(text, "ulps"),
                                    std::ldexp(fieldOf(text, "rtol"),
                                               layoutOf(type).mantissaBits))
                         : 0;
    double best = type.isF64() ? usualUlps : narrowedUlps;
    if (allowed < best)
      return op->emitOpError(
                 "has a result_accuracy that cannot be promised: rp's real ")
             << type << " results are within " << static_cast<int>(best)
             << " ULP, so ulps or rtol must allow at least that much";
    if (allowed >= usualUlps)
      return success();
  }
  if (type.isF32())
    computeInF64(op);
  return success();
}

} // namespace rp
