// Roundings of an op's exact result, which avoid double rounding.

#include "rp/Sites/RoundOnce.h"

#include "rp/Dialect/RP/Marks.h"
#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp {
namespace {

struct Computation {
  Arithmetic op = Arithmetic::none;
  SmallVector<Value, 3> terms;
};

Computation computationOf(Value x) {
  if (!isa<RankedTensorType>(x.getType()) || bitsOf(elementOf(x)) < 16)
    return {};
  Operation *op = x.getDefiningOp();
  if (op && hasMark(op, mark::unmasked))
    op = op->getOperands().back().getDefiningOp();
  // PyTorch computes on narrow floats in f32.
  if (isa_and_present<ConvertOp>(op) && bitsOf(elementOf(x)) == 16 &&
      elementOf(op->getOperand(0)).isF32() &&
      hasMark(op->getOperand(0), mark::inside))
    op = op->getOperand(0).getDefiningOp();
  if (!op || !isa<RPDialect>(op->getDialect()))
    return {};
  if (isa<SquareOp>(op))
    return {Arithmetic::multiply, {op->getOperand(0), op->getOperand(0)}};
  std::optional<Arithmetic> named =
      symbolizeArithmetic(op->getName().stripDialect());
  return named ? Computation{*named, op->getOperands()} : Computation();
}

bool isRoundedTo(Value x, const Format &format) {
  while (isa_and_present<ViewOpInterface>(x.getDefiningOp()))
    x = x.getDefiningOp()->getOperand(0);
  auto rounding = x.getDefiningOp<RoundingOpInterface>();
  return rounding && rounding.getStaticFormat() == format;
}

/// Whether rounding to `type` and then to `format` equals rounding once. By
/// Figueroa's theorem, this holds for operands with less than half of the
/// type's precision, as long as their product loses no bits to underflow.
bool isSecondRoundingHarmless(const Computation &computation,
                              const FloatLayout &type, const Format &format) {
  if (!format.isFloat() || format.mode != RoundingMode::NearestEven)
    return false;
  const FloatLayout &layout = format.layout;
  if (layout.mantissaBits >= type.mantissaBits &&
      layout.minExponent() <= type.minExponent())
    return true;
  int precision = layout.mantissaBits + 1;
  int lowestBit = layout.minExponent() - layout.mantissaBits;
  if (computation.op == Arithmetic::multiply ||
      computation.op == Arithmetic::divide)
    lowestBit -= 2 * precision;
  return computation.op != Arithmetic::fma &&
         2 * precision + 1 <= type.mantissaBits &&
         lowestBit >= type.minExponent() - type.mantissaBits &&
         llvm::all_of(computation.terms,
                      [&](Value term) { return isRoundedTo(term, format); });
}

} // namespace

Value roundOnce(TensorBuilder &b, Value x, const Format &format) {
  Computation computation = computationOf(x);
  if (computation.terms.empty() || format.isBlock() ||
      isSecondRoundingHarmless(computation, layoutOf(elementOf(x)), format))
    return b.round(x, format);
  auto op = RoundOp::create(b, x, format);
  makeExact(op);
  return op;
}

void makeExact(RoundOp op) {
  Computation computation = computationOf(op.getOperand());
  if (computation.terms.empty())
    return;
  op->insertOperands(1, computation.terms);
  op.setExact(computation.op);
}

void makePlain(RoundOp op) {
  op->eraseOperands(1, op.getTerms().size());
  op.removeExactAttr();
}

} // namespace rp
