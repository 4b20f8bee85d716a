// --rp-round: inserts a rounding at each chosen site.

#include "../Common/Calls.h"
#include "rp/Sites/Recipes.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_ROUNDPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

LogicalResult inlineAll(ModuleOp module) {
  CallGraph calls(module);
  if (failed(calls.addAll()))
    return failure();
  calls.inlineAll();
  return success();
}

/// Sites are defined on the inlined program, so they are found in an inlined
/// copy and mapped back. Each function must have at most one call.
FailureOr<RecipePlan> planThroughCalls(ModuleOp module, const Recipe &recipe) {
  auto functions = module.getOps<func::FuncOp>();
  if (llvm::hasSingleElement(functions) && (*functions.begin()).isPublic())
    return RecipePlan::make(module, recipe);
  constexpr StringLiteral numberAttrName = "rp.original";
  IRMapping mapping;
  OwningOpRef<ModuleOp> copy = cast<ModuleOp>(module->clone(mapping));
  SmallVector<Operation *> originals;
  module.walk([&](Operation *op) {
    mapping.lookup(op)->setDiscardableAttr(
        numberAttrName, Builder(op).getIndexAttr(std::ssize(originals)));
    originals.push_back(op);
  });
  auto originOf = [&](Operation *op) {
    return originals[op->getAttrOfType<IntegerAttr>(numberAttrName).getInt()];
  };

  if (failed(inlineAll(*copy)))
    return failure();
  FailureOr<RecipePlan> plan = RecipePlan::make(*copy, recipe);
  if (failed(plan))
    return failure();
  for (const auto &[op, accumulator] : plan->accumulators.takeVector())
    plan->accumulators.insert({originOf(op), accumulator});
  for (const auto &[op, kernel] : plan->kernels.takeVector())
    plan->kernels[originOf(op)] = kernel;
  for (Site &site : plan->sites) {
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
  return plan;
}

struct RoundPass : impl::RoundPassBase<RoundPass> {
  using RoundPassBase::RoundPassBase;

  void runOnOperation() override {
    if (failed(round(getOperation())))
      signalPassFailure();
  }

  LogicalResult round(ModuleOp module) {
    auto ifGiven = [](const std::string &text, StringRef unset = "") {
      return text == unset ? std::nullopt : std::optional(text);
    };
    Recipe rules;
    if (failed(report(
            &getContext(),
            Recipe::of(recipe.empty() && !listSites ? format : ifGiven(format),
                       ifGiven(sites, "all"), ifGiven(recipe))
                .moveInto(rules))) ||
        failed(markWeights(module, weightArgnums, weightArgnames)))
      return failure();
    decomposeAttention(module);
    if (listSites) {
      OwningOpRef<ModuleOp> copy = module.clone();
      return failed(inlineAll(*copy))
                 ? failure()
                 : printSites(*copy, rules, {}, llvm::outs());
    }
    CallGraph calls(module);
    if (failed(calls.addAll()))
      return failure();
    calls.separateCalls();
    FailureOr<RecipePlan> plan = planThroughCalls(module, rules);
    if (failed(plan))
      return failure();
    quantizeRoundings(module, plan->apply());
    calls.mergeCopies();
    return success();
  }
};

} // namespace
} // namespace rp
