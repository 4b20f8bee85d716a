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
                                     ArrayRef<Metric> metrics) {
  std::vector<Candidate> candidates;
  llvm::StringMap<int> repeats;
  for (const auto &rounding : roundings) {
    Candidate &candidate = candidates.emplace_back(rounding, metrics);
    if (int earlier = repeats[candidate.key()]++)
      candidate.extendKeys(" #" + std::to_string(earlier));
  }
  return candidates;
}

bool roundsWeightToNearest(const PlannedSite &planned) {
  return planned.isWeight && planned.round &&
         planned.round->mode == RoundingMode::NearestEven;
}

Sweep referenceSweep(ArrayRef<Metric> metrics) {
  Sweep sweep{"reference", {Candidate(Candidate::Unrounded(), metrics)}};
  sweep.collect = [](const Runner &runner, ArrayRef<Candidate> candidates,
                     StudyResults &results) {
    const Candidate &reference = candidates.front();
    if (std::optional<Difference> difference = runner.differenceOf(reference)) {
      results.batches = runner.store.find(reference.key())->batches;
      results.reference = *difference;
    }
  };
  return sweep;
}

FailureOr<Sweep> recipeSweep(ModuleOp module, ArrayRef<Recipe> recipes,
                             const WeightSizes &weightSizes,
                             ArrayRef<Metric> metrics) {
  FailureOr<std::vector<SitePlan>> plans = planRecipes(module, recipes);
  if (failed(plans))
    return failure();
  BitCounter allSites;
  bool roundsWeights = false, meetsMask = false;
  for (const SitePlan &plan : *plans) {
    allSites.cover(plan);
    roundsWeights |= llvm::any_of(plan, roundsWeightToNearest);
    meetsMask |= llvm::any_of(plan, [](const PlannedSite &planned) {
      return planned.round && planned.site.maskFloor;
    });
  }
  std::vector<RecipeResult> sizes;
  for (auto [recipe, plan] : llvm::zip_equal(recipes, *plans)) {
    BitCounter ownSites;
    ownSites.cover(plan);
    BitCounter::Total weights = allSites.of(plan, /*weightsOnly=*/true);
    sizes.push_back(
        {.name = recipe.name,
         .bits = ownSites.of(plan, /*weightsOnly=*/false).mean().value_or(0),
         .bitsPerWeight = weights.mean(),
         .countsUnroundedWeights =
             ownSites.of(plan, /*weightsOnly=*/true).elements <
             weights.elements,
         .weightBytes = weightSizes.bytesWith(plan)});
  }

  Sweep sweep{"recipes", candidatesFor(recipes, metrics)};
  sweep.collect = [sizes, roundsWeights, meetsMask](
                      const Runner &runner, ArrayRef<Candidate> candidates,
                      StudyResults &results) {
    results.roundsWeights |= roundsWeights;
    results.recipeMeetsMask = meetsMask;
    for (auto [candidate, size] : llvm::zip_equal(candidates, sizes))
      if (std::optional<Difference> difference = runner.differenceOf(candidate))
        results.recipes.emplace_back(size).difference = *difference;
  };
  return sweep;
}

Sweep formatSweep(const FormatSweep &question, ArrayRef<PlannedSite> sites,
                  const WeightSizes &weightSizes, ArrayRef<Metric> metrics) {
  std::vector<Format> formats;
  for (int exponent : question.exponentBits)
    for (int mantissa : question.mantissaBits)
      formats.push_back(Format::reducePrecision(exponent, mantissa));
  llvm::append_range(formats, question.named);
  bool roundsWeights = llvm::any_of(sites, roundsWeightToNearest) &&
                       llvm::any_of(formats, [](const Format &format) {
                         return format.mode == RoundingMode::NearestEven;
                       });
  auto sizes = llvm::map_to_vector(formats, [&](const Format &format) {
    return weightSizes.bytesWith(sites, [&](size_t) { return &format; });
  });

  Sweep sweep{"formats", candidatesFor(formats, metrics)};
  sweep.collect = [gridSize = question.gridSize(), roundsWeights,
                   sizes](const Runner &runner, ArrayRef<Candidate> candidates,
                          StudyResults &results) {
    results.roundsWeights |= roundsWeights;
    for (auto [number, candidate] : llvm::enumerate(candidates))
      if (std::optional<Difference> difference = runner.differenceOf(candidate))
        results.formats.push_back({std::get<Format>(candidate.rounding),
                                   *difference, number < gridSize,
                                   sizes[number]});
  };
  return sweep;
}

Sweep accumulatorSweep(const AccumulatorSweep &question,
                       ArrayRef<Metric> metrics) {
  std::vector<Accumulator> accumulators = question.named;
  llvm::append_range(accumulators, question.grid());

  Sweep sweep{"accumulators", candidatesFor(accumulators, metrics)};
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
  Sweep sweep{"ranges",
              {Candidate(Candidate::Ranges{siteIds, question.format})}};
  sweep.collect = [](const Runner &runner, ArrayRef<Candidate> candidates,
                     StudyResults &results) {
    if (const Totals *totals = runner.store.find(candidates.front().key()))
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
       metrics = study.options.objective.metrics](ArrayRef<size_t> sites) {
        Candidate::Subset subset{recipes.get(), 0, {}, format};
        for (size_t site : sites)
          subset.ids.emplace_back(siteIds[site]);
        return Candidate(std::move(subset), metrics);
      };

  // A layer with a single site shares that site's run.
  Sweep sweep{"sensitivity"};
  llvm::StringSet<> keys;
  auto add = [&](ArrayRef<size_t> sites) {
    if (Candidate candidate = candidateAt(sites);
        keys.insert(candidate.key()).second)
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
                                         const WeightSizes &sizes,
                                         const StudyResults &study) {
  const StudyOptions &options = study.options;
  ArrayRef<Metric> metrics = options.objective.metrics;
  FailureOr<Sweep> recipes = recipeSweep(*runner.firstProgram->module,
                                         options.allRecipes(), sizes, metrics);
  if (failed(recipes))
    return failure();
  std::vector<Sweep> sweeps{
      referenceSweep(metrics), std::move(*recipes),
      formatSweep(options.formatSweep, runner.firstProgram->sites, sizes,
                  metrics),
      accumulatorSweep(options.accumulatorSweep, metrics)};
  if (options.ranges)
    sweeps.push_back(rangeSweep(*options.ranges, runner.siteIds));
  if (options.sensitivity)
    sweeps.push_back(
        sensitivitySweep(*options.sensitivity, study, runner.siteIds));
  return sweeps;
}

} // namespace rp
