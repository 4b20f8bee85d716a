// --rp-round: a rounding at each chosen site.

#include "rp/Transforms/Calls.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Sites.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_ROUNDPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// Sites are those of the inlined program, so they are found in an inlined copy
/// and traced back. Each function must have one call at most.
FailureOr<SmallVector<Site>> findSitesThroughCalls(ModuleOp module,
                                                   StringRef selection) {
  auto functions = module.getOps<func::FuncOp>();
  if (llvm::hasSingleElement(functions) && (*functions.begin()).isPublic())
    return findSites(module, selection);
  constexpr StringLiteral originAttrName = "rp.origin";
  IRMapping mapping;
  OwningOpRef<ModuleOp> copy = cast<ModuleOp>(module->clone(mapping));
  SmallVector<Operation *> originals;
  module.walk([&](Operation *op) {
    mapping.lookup(op)->setDiscardableAttr(
        originAttrName, Builder(op).getIndexAttr(std::ssize(originals)));
    originals.push_back(op);
  });
  auto originOf = [&](Operation *op) {
    return originals[op->getAttrOfType<IntegerAttr>(originAttrName).getInt()];
  };

  CallGraph calls(*copy);
  if (failed(calls.addAll()))
    return failure();
  calls.inlineAll();
  FailureOr<SmallVector<Site>> sites = findSites(*copy, selection);
  if (failed(sites))
    return failure();
  for (Site &site : *sites) {
    if (!site.op) {
      site.value = originOf(site.value.getParentBlock()->getParentOp())
                       ->getRegion(0)
                       .getArgument(site.number);
      continue;
    }
    site.op = originOf(site.op);
    site.value = site.kind == Site::Kind::Value
                     ? site.op->getResult(site.number)
                     : site.op->getOperand(site.number);
  }
  return sites;
}

struct RoundPass : impl::RoundPassBase<RoundPass> {
  using RoundPassBase::RoundPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Format> parsed = Format::parse(format);
    if (failed(report(&getContext(), parsed.takeError())))
      return signalPassFailure();
    CallGraph calls(module);
    if (failed(calls.addAll()))
      return signalPassFailure();
    calls.separateCalls();
    FailureOr<SmallVector<Site>> found = findSitesThroughCalls(module, sites);
    if (failed(found))
      return signalPassFailure();
    roundAt(*found, [&](TensorBuilder &b, size_t, Value x) {
      return b.round(x, *parsed);
    });
    calls.mergeCopies();
  }
};

} // namespace
} // namespace rp
