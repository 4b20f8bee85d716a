// --rp-expand-precision: expands precision tags and algorithms into plain ops.

#include "ExpandPrecision.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Passes.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_EXPANDPRECISIONPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

SmallVector<Value> splitOperand(TensorBuilder &b, Value x, const Split &split,
                                Type sumType) {
  if (!split.format)
    return {b.convert(x, sumType)};
  if (auto complex = dyn_cast<ComplexType>(sumType)) {
    // A complex operand has one piece, each part of which is rounded.
    auto rounded = [&](Value part) {
      return splitOperand(b, part, split, complex.getElementType()).front();
    };
    Value real = rounded(b.make<RealOp>(x));
    return {b.make<ComplexOp>(real, rounded(b.make<ImagOp>(x)))};
  }
  if (!elementOf(x).isF64())
    x = b.convert(x, b.getF32Type());
  SmallVector<Value> pieces;
  for (int i = 0; i < split.pieces; ++i) {
    Value piece = b.round(x, split.formatOf(i));
    pieces.push_back(b.convert(piece, sumType));
    if (i + 1 < split.pieces)
      x = b.make<SubtractOp>(x, piece);
  }
  return pieces;
}

} // namespace

// Only the first product sees infinities and NaNs, so that they are never
// multiplied by a low piece that is zero.
Value expandPrecision(Operation *op, function_ref<Value(Operation *)> finish) {
  ContractionPrecision plan = ContractionPrecision::of(op);
  TensorBuilder b(op);
  SmallVector<Value> lhs =
      splitOperand(b, op->getOperand(0), plan.lhs, plan.sumType);
  SmallVector<Value> rhs =
      splitOperand(b, op->getOperand(1), plan.rhs, plan.sumType);
  DenseMap<Value, Value> finiteParts;
  auto finitePart = [&](Value piece) {
    Value &part = finiteParts[piece];
    if (!part) {
      Value isFinite = b.make<IsFiniteOp>(piece);
      part = b.make<SelectOp>(isFinite, piece, b.real(piece, 0));
    }
    return part;
  };

  Value sum;
  auto products = plan.products();
  for (auto [i, j] : llvm::reverse(products)) {
    Value left = i + j == 0 ? lhs[i] : finitePart(lhs[i]);
    Value right = i + j == 0 ? rhs[j] : finitePart(rhs[j]);
    Operation *partial = b.plainContraction(op, left, right, plan.sumType);
    if (plan.accumulator)
      setAccumulator(partial, *plan.accumulator);
    Value part = finish ? finish(partial) : partial->getResult(0);
    sum = sum ? b.make<AddOp>(sum, part) : part;
  }
  return b.convert(sum, elementOf(op->getResult(0)));
}

namespace {

struct ExpandPrecisionPass
    : impl::ExpandPrecisionPassBase<ExpandPrecisionPass> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      if (!isContraction(op) || getTensorCore(op))
        return;
      ContractionPrecision plan = ContractionPrecision::of(op);
      if ((!plan.lhs.format && !plan.rhs.format) ||
          (plan.accumulator && plan.depth > 1))
        return;
      if (plan.depth > 1 && failed(requireStatic(op, "a split into pieces")))
        return signalPassFailure();
      op->getResult(0).replaceAllUsesWith(expandPrecision(op));
      op->erase();
    });
  }
};

} // namespace
} // namespace rp
