// The comparison of other models with the reference.

#include "Models.h"

#include "../Core/ModelRunner.h"
#include "../Core/Programs/Preparation.h"
#include "../Core/Programs/SitePlans.h"
#include "WeightBits.h"

using namespace mlir;

namespace rp {
namespace {

struct ModelSize {
  std::optional<int64_t> bytes;
  WeightBits bits;
};

/// The size of the current batch's model, once its own recipe has rounded it.
FailureOr<ModelSize> sizeOf(Batches &batches, const ProgramOptions &options) {
  OwningOpRef<ModuleOp> module = batches.program();
  if (!module)
    return failure();
  FailureOr<func::FuncOp> function = prepareForStudy(
      *module, options.entry, options.weightArgnums, options.weightArgnames);
  if (failed(function))
    return failure();
  FailureOr<SitePlan> plan = planSites(*module, options.baseRecipe);
  if (failed(plan))
    return failure();
  return ModelSize{WeightSizes(*function, options).bytesWith(*plan),
                   WeightBits(*function, *plan)};
}

} // namespace

FailureOr<Sweep> modelSweep(const Runner &runner, Batches &batches,
                            const StudyOptions &options) {
  func::FuncOp reference = runner.firstProgram->function;
  FailureOr<ModelSize> referenceSize = sizeOf(batches, options.program);
  FailureOr<std::vector<SitePlan>> plans =
      planRecipes(*runner.firstProgram->module, options.allRecipes());
  if (failed(referenceSize) || failed(plans))
    return failure();

  // The candidates point to these runners, and `collect` keeps them alive.
  auto runners = std::make_shared<std::list<ModelRunner>>();
  Sweep sweep{"models"};
  std::vector<ModelResult> models;
  // The models' come first, and then the recipes'.
  std::vector<WeightBits> bits;
  for (const ComparedModel &model : options.models) {
    ModelRunner &own = runners->emplace_back(model, options);
    FailureOr<std::string> digest = own.start(*runner.firstProgram);
    if (failed(digest))
      return failure();
    FailureOr<ModelSize> size = sizeOf(*model.batches, model.program);
    if (failed(size))
      return failure();
    sweep.candidates.emplace_back(Candidate::Model{&own, *digest},
                                  options.objective.metrics);
    models.push_back({.name = model.name, .weightBytes = size->bytes});
    bits.push_back(std::move(size->bits));
  }
  for (const SitePlan &plan : *plans)
    bits.emplace_back(reference, plan);

  sweep.collect = [runners, models, perWeight = WeightBits::compare(bits),
                   referenceBytes = referenceSize->bytes,
                   hasSizes = !runner.hasBackwardPass](
                      const Runner &runner, ArrayRef<Candidate> candidates,
                      StudyResults &results) {
    if (hasSizes)
      results.referenceWeightBytes = referenceBytes;
    for (auto [candidate, model, mean] :
         llvm::zip(candidates, models, perWeight))
      if (std::optional<Difference> difference = runner.differenceOf(candidate))
        results.models.push_back({model.name, *difference, mean.bits,
                                  mean.countsUnroundedWeights,
                                  hasSizes ? model.weightBytes : std::nullopt});
    for (auto [recipe, mean] : llvm::zip(
             results.recipes, ArrayRef(perWeight).drop_front(models.size())))
      if (mean.bits) {
        recipe.bitsPerWeight = mean.bits;
        recipe.countsUnroundedWeights = mean.countsUnroundedWeights;
      }
  };
  return sweep;
}

} // namespace rp
