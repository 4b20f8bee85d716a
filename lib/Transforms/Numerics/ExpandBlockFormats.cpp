// --rp-expand-block-formats: spells out how scales are found, and expands the
// contractions whose scales no kernel applies.

#include "Convolutions/CodeConvolutions.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_EXPANDBLOCKFORMATSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

void expandScaledContraction(Operation *op) {
  Quantized lhs = Quantized::ofOperand(op, 0),
            rhs = Quantized::ofOperand(op, 1);
  Value result = op->getResult(0), sum = buildScaledContraction(op, lhs, rhs);
  result.replaceAllUsesWith(TensorBuilder(op).convert(sum, elementOf(result)));
  op->erase();
}

/// Whether the codes are stored for the kernel of a contraction to read.
bool isMultiplied(Value codes) {
  return llvm::any_of(codes.getUsers(), [](Operation *user) {
    return hasScales(user) ||
           (isView(user) && isMultiplied(user->getResult(0)));
  });
}

void expandQuantize(QuantizeOp op) {
  // Codes that are dequantized at once need not be made.
  DenseMap<Type, Value> roundTrips;
  for (Operation *user : llvm::to_vector(op.getCodes().getUsers()))
    if (auto back = dyn_cast<DequantizeOp>(user);
        back && op.getFormatAttr() &&
        Quantized::of(back) == Quantized::of(op)) {
      Value &values = roundTrips[back.getType()];
      if (!values)
        values = buildRoundTrip(op, elementOf(back));
      back.replaceAllUsesWith(values);
      back.erase();
    }
  if (!op->use_empty()) {
    if (std::optional<Format> packing = packingOf(op);
        packing && fillsBytes(op.getCodes(), *packing) &&
        isMultiplied(op.getCodes()))
      packCodes(op, *packing);
    OpBuilder b(op);
    op->replaceAllUsesWith(op.decompose(b));
  }
  op.erase();
}

struct ExpandBlockFormatsPass
    : impl::ExpandBlockFormatsPassBase<ExpandBlockFormatsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(quantizeAll(module)))
      return signalPassFailure();
    if (!contractions)
      rewriteCodeConvolutions(module);
    auto needsExpanding = [&](Operation *op) {
      return hasScales(op) && !awaitsUnit(op) &&
             (contractions || !scaleBlockOf(op));
    };
    // The expansion may be a loop, which a fusion cannot hold.
    if (module
            .walk([&](Operation *op) {
              return WalkResult(failure(needsExpanding(op) &&
                                        op->getParentOfType<FusionOp>()));
            })
            .wasInterrupted())
      dissolveFusions(module);
    SmallVector<QuantizeOp> quantizers;
    module.walk([&](Operation *op) {
      if (!awaitsUnit(op))
        op->removeDiscardableAttr(mark::takesCodes);
      if (auto quantize = dyn_cast<QuantizeOp>(op);
          quantize && (givenScales || quantize.getFormatAttr()))
        quantizers.push_back(quantize);
      else if (needsExpanding(op))
        expandScaledContraction(op);
    });
    llvm::for_each(quantizers, expandQuantize);
  }
};

} // namespace

void rewriteCodeConvolutions(ModuleOp module) {
  Sizes sizes(module);
  module.walk([&](ConvolutionOp op) {
    auto isUnusual = [](Value x) {
      return elementOf(x).isF64() || countOf(x) == 0;
    };
    auto isByte = [](Value x) { return bitsOf(elementOf(x)) <= 8; };
    if (!hasScales(op) || getTensorCore(op) || op.getBatchGroupCount() > 1 ||
        op->getParentOfType<FusionOp>() || isUnusual(op) ||
        llvm::any_of(op->getOperands(), isUnusual) ||
        !llvm::all_of(op->getOperands().take_front(2), isByte))
      return;
    for (auto *build : {buildPatchDot, buildDepthwiseSum})
      if (Value result = build(op, sizes)) {
        op.replaceAllUsesWith(result);
        return op.erase();
      }
  });
}

} // namespace rp
