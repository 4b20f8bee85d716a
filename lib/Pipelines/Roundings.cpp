// Applies the user's rounding options to a program.

#include "rp/Pipelines/Pipelines.h"

#include "mlir/IR/Verifier.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Recipes.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {
namespace {

/// Parses the options, and marks the weights.
LogicalResult prepare(ModuleOp module, const RoundingOptions &options,
                      Recipe &recipe, Recipe::Sum &accumulator) {
  MLIRContext *context = module.getContext();
  context->loadDialect<RPDialect>();
  decomposeAttention(module);
  return failure(failed(report(context, options.parse(recipe, accumulator))) ||
                 failed(markWeights(module, options.weightArgnums,
                                    options.weightArgnames)));
}

} // namespace

llvm::Error RoundingOptions::parse(Recipe &rules,
                                   Recipe::Sum &accumulator) const {
  if (llvm::Error error = Recipe::of(format, sites, recipe).moveInto(rules))
    return error;
  if (llvm::Error error = rules.addDefaultKernel(attention.value_or("none")))
    return error;
  return accumulate ? Accumulator::parse(*accumulate).moveInto(accumulator)
                    : llvm::Error::success();
}

LogicalResult applyRoundings(ModuleOp module, const RoundingOptions &options) {
  Recipe recipe;
  Recipe::Sum accumulator;
  if (failed(prepare(module, options, recipe, accumulator)) ||
      (!recipe.rules.empty() && failed(inlineCalls(module))))
    return failure();
  if (recipe.rules.empty() && !accumulator)
    return success();
  FailureOr<RecipePlan> plan = RecipePlan::make(module, recipe, accumulator);
  if (failed(plan))
    return failure();
  if (SmallVector<RoundOp> scaled = plan->apply(); !scaled.empty())
    quantizeRoundings(module, scaled);
  return verify(module);
}

LogicalResult listSites(ModuleOp module, const RoundingOptions &options,
                        raw_ostream &os) {
  Recipe recipe;
  Recipe::Sum accumulator;
  // Accept `--round-at` without a format, since studies take it that way.
  RoundingOptions given = options;
  bool hasSitesAlone = options.sites && !options.format && !options.recipe;
  if (hasSitesAlone)
    given.sites.reset();
  if (failed(prepare(module, given, recipe, accumulator)) ||
      failed(inlineCalls(module)))
    return failure();
  if (hasSitesAlone)
    recipe.rules.push_back({options.sites.value_or(""), Recipe::Choice()});
  return printSites(module, recipe, accumulator, os);
}

} // namespace rp
