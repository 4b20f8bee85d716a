// --rp-accumulate: sets the format or the tensor core of running sums.

#include "rp/Dialect/RP/RPOps.h"
#include "rp/Sites/Accumulators.h"
#include "rp/Support/Diagnostics.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_ACCUMULATEPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

struct AccumulatePass : impl::AccumulatePassBase<AccumulatePass> {
  using AccumulatePassBase::AccumulatePassBase;

  void runOnOperation() override {
    llvm::Expected<Accumulator> parsed = Accumulator::parse(format);
    if (failed(report(&getContext(), parsed.takeError())))
      return signalPassFailure();
    decomposeAttention(getOperation());
    getOperation().walk([&](Operation *op) { accumulateIn(op, *parsed); });
  }
};

} // namespace
} // namespace rp
