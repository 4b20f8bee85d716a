// The questions whose candidates are all known before the first run.

#include "Sweeps.h"

#include "../Core/Programs/SitePlans.h"

using namespace mlir;

namespace rp {
namespace {

/// A rounding that the user lists twice is run twice, so each repeat gets a key
/// of its own.
template <typename Roundings>
std::vector<Candidate> candidatesFor(const Roundings &roundings,
                                     Metric metric) {
  std::vector<Candidate> candidates;
  llvm::StringMap<int> repeats;
  for (const auto &rounding : roundings) {
    Candidate &candidate = candidates.emplace_back(rounding, metric);
    if (int earlier = repeats[candidate.key]++)
      candidate.key += " #" + std::to_string(earlier);
  }
  return candidates;
}

bool roundsWeightToNearest(const PlannedSite &planned) {
  return planned.isWeight && planned.round &&
         planned.round->mode == RoundingMode::NearestEven;
}

Sweep referenceSweep(Metric metric) {
  Sweep sweep{"reference", {Candidate(Candidate::Unrounded(), metric)}};
  sweep.collect = [](const Runner &runner, ArrayRef<Candidate> candidates,
                     StudyResults &results) {
    const Candidate &reference = candidates.front();
    if (std::optional<Difference> difference = runner.differenceOf(reference)) {
      results.batches = runner.store.find(reference.key)->batches;
      results.reference = difference->metric;
    }
  };
  return sweep;
}

FailureOr<Sweep> recipeSweep(ModuleOp module, ArrayRef<Recipe> recipes,
                             Metric metric) {
  FailureOr<std::vector<SitePlan>> plans = planRecipes(module, recipes);
  if (failed(plans))
    return failure();
  BitCounter allSites;
  bool roundsWeights = false;
  for (const SitePlan &plan : *plans) {
    allSites.cover(plan);
    roundsWeights |= llvm::any_of(plan, roundsWeightToNearest);
  }
  std::vector<RecipeResult> sizes;
  for (auto [recipe, plan] : llvm::zip_equal(recipes, *plans)) {
    BitCounter ownSites;
    ownSites.cover(plan);
    sizes.push_back(
        {.name = recipe.name,
         .bits = ownSites.of(plan, /*weightsOnly=*/false).mean().value_or(0),
         .bitsPerWeight = allSites.of(plan, /*weightsOnly=*/true).mean()});
  }

  Sweep sweep{"recipes", candidatesFor(recipes, metric)};
  sweep.collect = [sizes, roundsWeights](const Runner &runner,
                                         ArrayRef<Candidate> candidates,
                                         StudyResults &results) {
    results.roundsWeights |= roundsWeights;
    for (auto [candidate, size] : llvm::zip_equal(candidates, sizes))
      if (std::optional<Difference> difference = runner.differenceOf(candidate))
        results.recipes.emplace_back(size).difference = *difference;
  };
  return sweep;
}

Sweep formatSweep(const FormatSweep &question, ArrayRef<PlannedSite> sites,
                  Metric metric) {
  std::vector<Format> formats;
  for (int exponent : question.exponentBits)
    for (int mantissa : question.mantissaBits)
      formats.push_back(Format::reducePrecision(exponent, mantissa));
  llvm::append_range(formats, question.named);
  bool roundsWeights = llvm::any_of(sites, roundsWeightToNearest) &&
                       llvm::any_of(formats, [](const Format &format) {
                         return format.mode == RoundingMode::NearestEven;
                       });

  Sweep sweep{"formats", candidatesFor(formats, metric)};
  sweep.collect = [gridSize = question.gridSize(), roundsWeights](
                      const Runner &runner, ArrayRef<Candidate> candidates,
                      StudyResults &results) {
    results.roundsWeights |= roundsWeights;
    for (auto [number, candidate] : llvm::enumerate(candidates))
      if (std::optional<Difference> difference = runner.differenceOf(candidate))
        results.formats.push_back({std::get<Format>(candidate.rounding),
                                   *difference, number < gridSize});
  };
  return sweep;
}

Sweep accumulatorSweep(const AccumulatorSweep &question, Metric metric) {
  std::vector<Accumulator> accumulators = question.named;
  llvm::append_range(accumulators, question.grid());

  Sweep sweep{"accumulators", candidatesFor(accumulators, metric)};
  sweep.collect = [gridStart = question.named.size()](
                      const Runner &runner, ArrayRef<Candidate> candidates,
                      StudyResults &results) {
    for (auto [number, candidate] : llvm::enumerate(candidates))
      if (std::optional<Difference> difference = runner.differenceOf(candidate))
        results.accumulators.push_back(
            {std::get<Accumulator>(candidate.rounding), *difference,
             number >= gridStart});
  };
  return sweep;
}

Sweep rangeSweep(const RangeAnalysis &question, ArrayRef<std::string> siteIds) {
  Sweep sweep{
      "ranges",
      {Candidate(Candidate::Ranges{siteIds, question.format}, Metric::None)}};
  sweep.collect = [](const Runner &runner, ArrayRef<Candidate> candidates,
                     StudyResults &results) {
    if (const Totals *totals = runner.store.find(candidates.front().key))
      for (auto [site, range] : llvm::zip(results.sites, totals->ranges))
        site.range = range;
  };
  return sweep;
}

Sweep sensitivitySweep(const SensitivityAnalysis &question,
                       const StudyResults &study,
                       ArrayRef<std::string> siteIds) {
  // The candidates point to this recipe, and `collect` keeps it alive.
  auto recipes = std::make_shared<std::vector<Recipe>>(
      1, Recipe{"", {{study.options.program.sites, question.format}}});
  auto candidateAt =
      [recipes, siteIds, format = &question.format,
       metric = study.options.objective.metric](ArrayRef<size_t> sites) {
        Candidate::Subset subset{recipes.get(), 0, {}, format};
        for (size_t site : sites)
          subset.ids.emplace_back(siteIds[site]);
        return Candidate(std::move(subset), metric);
      };

  // A layer with a single site shares that site's run.
  Sweep sweep{"sensitivity"};
  llvm::StringSet<> keys;
  auto add = [&](ArrayRef<size_t> sites) {
    if (Candidate candidate = candidateAt(sites);
        keys.insert(candidate.key).second)
      sweep.candidates.push_back(std::move(candidate));
  };
  for (const LayerNode &layer : study.layers)
    add(layer.allSites);
  for (size_t site = 0; site < siteIds.size(); ++site)
    add(site);

  sweep.collect = [candidateAt](const Runner &runner, ArrayRef<Candidate>,
                                StudyResults &results) {
    for (auto [number, site] : llvm::enumerate(results.sites))
      site.alone =
          runner.differenceOf(candidateAt(number), /*worstOutputOnly=*/true);
    for (LayerNode &layer : results.layers)
      layer.alone = runner.differenceOf(candidateAt(layer.allSites),
                                        /*worstOutputOnly=*/true);
  };
  return sweep;
}

} // namespace

FailureOr<std::vector<Sweep>> planSweeps(const Runner &runner,
                                         const StudyResults &study) {
  const StudyOptions &options = study.options;
  Metric metric = options.objective.metric;
  FailureOr<Sweep> recipes =
      recipeSweep(*runner.firstProgram->module, options.allRecipes(), metric);
  if (failed(recipes))
    return failure();
  std::vector<Sweep> sweeps{
      referenceSweep(metric), std::move(*recipes),
      formatSweep(options.formatSweep, runner.firstProgram->sites, metric),
      accumulatorSweep(options.accumulatorSweep, metric),
      rangeSweep(options.ranges, runner.siteIds)};
  if (options.sensitivity)
    sweeps.push_back(
        sensitivitySweep(*options.sensitivity, study, runner.siteIds));
  return sweeps;
}

} // namespace rp
