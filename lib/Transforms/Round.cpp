#include "Dialect/RP/Precision.h"
#include "Transforms/Passes.h"
#include "Transforms/Sites.h"

namespace rp {
#define GEN_PASS_DEF_ROUNDPASS
#define GEN_PASS_DEF_ACCUMULATEPASS
#include "Transforms/Passes.h.inc"

namespace {

struct RoundPass : impl::RoundPassBase<RoundPass> {
  using RoundPassBase::RoundPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Format> parsed = Format::parse(format);
    if (!parsed) {
      emitError(UnknownLoc::get(&getContext()),
                llvm::toString(parsed.takeError()));
      return signalPassFailure();
    }
    if (failed(inlineCalls(module)))
      return signalPassFailure();
    FailureOr<SmallVector<Site>> found = findSites(module, sites);
    if (failed(found))
      return signalPassFailure();
    roundAt(*found, [&](TensorBuilder &b, size_t, Value x) {
      return b.round(x, *parsed);
    });
  }
};

/// Sums in f32 at least, and rounds after each addition.
void accumulateSum(ReduceOp op, const Format &format) {
  TensorBuilder b(op);
  Type element = elementOf(op.getResult(0));
  Type wide = element.isF64() ? element : b.getF32Type();
  Value input = b.convert(op.getInputs()[0], wide);
  Value sum =
      b.reduce(AddOp::getOperationName(), input,
               b.convert(op.getInitValues()[0], wide), op.getDimensions());
  op.getResult(0).replaceAllUsesWith(b.convert(sum, element));
  op.erase();

  // Unlike reduce_precision, rp.round stays when it changes no bit, and so
  // still fixes the order.
  Operation *end =
      sum.getDefiningOp<ReduceOp>().getBody().front().getTerminator();
  b.setInsertionPoint(end);
  end->setOperand(0, b.make<RoundOp>(end->getOperand(0), format));
}

struct AccumulatePass : impl::AccumulatePassBase<AccumulatePass> {
  using AccumulatePassBase::AccumulatePassBase;

  void runOnOperation() override {
    llvm::Expected<Format> parsed = parseAccumulatorFormat(format);
    if (!parsed) {
      emitError(UnknownLoc::get(&getContext()),
                llvm::toString(parsed.takeError()));
      return signalPassFailure();
    }
    auto isReal = [](Value value) { return isFloat(elementOf(value)); };
    getOperation().walk([&](Operation *op) {
      if ((isContraction(op) || isa<GemmBiasOp>(op)) &&
          llvm::all_of(op->getOperands().take_front(2), isReal))
        op->setAttr(accumulateAttrName,
                    StringAttr::get(&getContext(), parsed->str()));
      else if (auto reduce = dyn_cast<ReduceOp>(op);
               reduce && isReal(op->getResult(0)) &&
               isa_and_present<AddOp>(getSoleCombiner(reduce.getBody())))
        accumulateSum(reduce, *parsed);
    });
  }
};

} // namespace
} // namespace rp
