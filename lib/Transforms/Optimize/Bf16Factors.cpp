// Finds the contractions whose factors are all bf16 values.

#include "Bf16Factors.h"

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp {
namespace {

bool fitsBf16(const FloatLayout &layout) {
  auto lastBitOf = [](const FloatLayout &x) {
    return x.minExponent() - x.mantissaBits;
  };
  FloatLayout bf16 = FloatLayout::ieee(8, 7);
  return layout.mantissaBits <= bf16.mantissaBits &&
         layout.maxExponent() <= bf16.maxExponent() &&
         lastBitOf(layout) >= lastBitOf(bf16);
}

bool fitsBf16(const std::optional<Format> &format) {
  return format && format->fitsOperand() && fitsBf16(format->layout);
}

bool fitsBf16(Value x) {
  while (isFloat(elementOf(x))) {
    if (fitsBf16(layoutOf(elementOf(x))))
      return true;
    Operation *op = x.getDefiningOp();
    if (!op || !elementOf(x).isF32())
      break;
    if (auto rounding = dyn_cast<RoundingOpInterface>(op))
      return fitsBf16(rounding.getStaticFormat());
    if (!isView(op) && !isa<ConvertOp>(op))
      break;
    x = op->getOperand(0);
  }
  return false;
}

bool hasBf16Factors(Operation *op) {
  PlanAttr planned = getPlan(op);
  if (!planned || !planned.getSumType().isF32() || hasScales(op))
    return false;
  ContractionPlan plan = ContractionPlan::of(op);
  auto fits = [](const Split &split, Value operand) {
    if (!split.format)
      return fitsBf16(operand);
    return split.pieces == 1 && elementOf(operand).isF32() &&
           fitsBf16(split.format);
  };
  return !plan.core && !plan.accumulator && fits(plan.lhs, op->getOperand(0)) &&
         fits(plan.rhs, op->getOperand(1));
}

} // namespace

void markBf16Factors(Operation *root) {
  root->walk([](ContractionOpInterface op) {
    if (hasBf16Factors(op))
      setMark(op, mark::bf16Factors);
    else
      op->removeDiscardableAttr(mark::bf16Factors);
  });
}

} // namespace rp
