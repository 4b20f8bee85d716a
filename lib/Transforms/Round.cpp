#include "Transforms/Passes.h"
#include "Transforms/Sites.h"

namespace rp {
#define GEN_PASS_DEF_ROUNDPASS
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

} // namespace
} // namespace rp
