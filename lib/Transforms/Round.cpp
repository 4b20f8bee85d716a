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
    if (failed(report(&getContext(), parsed.takeError())))
      return signalPassFailure();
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

/// Makes a `reduce` or an `all_reduce` add in f32 at least, and round after
/// each addition.
void accumulateSum(Operation *op, const Format &format) {
  TensorBuilder b(op);
  Type element = elementOf(op->getResult(0));
  Type wide = element.isF64() ? element : b.getF32Type();
  for (OpOperand &operand : op->getOpOperands())
    operand.set(b.convert(operand.get(), wide));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    result.setType(typeOf(result).clone(wide));
    if (Value narrow = b.convert(result, element); narrow != result)
      result.replaceAllUsesExcept(narrow, narrow.getDefiningOp());
  }

  // Unlike reduce_precision, rp.round stays when it changes no bit, and so
  // still fixes the order.
  Block &body = op->getRegion(0).front();
  body.clear();
  for (Value argument : body.getArguments())
    argument.setType(scalarOf(wide));
  b.setInsertionPointToEnd(&body);
  Value sum = b.make<AddOp>(body.getArgument(0), body.getArgument(1));
  ReturnOp::create(b, b.make<RoundOp>(sum, format));
}

struct AccumulatePass : impl::AccumulatePassBase<AccumulatePass> {
  using AccumulatePassBase::AccumulatePassBase;

  void runOnOperation() override {
    llvm::Expected<Format> parsed = parseAccumulatorFormat(format);
    if (failed(report(&getContext(), parsed.takeError())))
      return signalPassFailure();
    auto isReal = [](Value value) { return isFloat(elementOf(value)); };
    getOperation().walk([&](Operation *op) {
      if ((isContraction(op) || isa<GemmBiasOp>(op)) &&
          llvm::all_of(op->getOperands().take_front(2), isReal))
        op->setAttr(accumulateAttrName,
                    StringAttr::get(&getContext(), parsed->str()));
      else if (isa<ReduceOp, AllReduceOp>(op) && isReal(op->getResult(0)) &&
               isa_and_present<AddOp>(getSoleCombiner(op->getRegion(0))))
        accumulateSum(op, *parsed);
    });
  }
};

} // namespace
} // namespace rp
