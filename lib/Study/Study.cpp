// A precision study: how narrow a program can go, what breaks it, and where.

#include "Core/Programs/SitePlans.h"
#include "Search/SiteSearch.h"
#include "Core/Programs/SiteLocations.h"
#include "Sweep/Verdict.h"

#include "rp/Transforms/Passes.h"

using namespace mlir;

namespace rp {
namespace {

class OneBatch : public Batches {
public:
  OneBatch(ModuleOp module, ArrayRef<ArrayView> arrays)
      : Batches(module.getContext()), module(module), arrays(arrays) {}

  std::optional<int64_t> count() override { return 1; }
  FailureOr<bool> seek(int64_t number) override { return number == 0; }
  OwningOpRef<ModuleOp> program() override { return module.clone(); }
  FailureOr<SmallVector<ArrayView>> inputs(FunctionType) override {
    return SmallVector<ArrayView>(arrays);
  }

private:
  ModuleOp module;
  ArrayRef<ArrayView> arrays;
};

class Study {
public:
  Study(Batches &batches, StudyResults &results)
      : results(results), options(results.options), runner(batches, options) {
    runner.checkpoint = [this] {
      if (!options.checkpoint)
        return success();
      StudyResults partial = collected();
      partial.interrupted = true;
      return options.checkpoint(partial);
    };
  }

  LogicalResult run() {
    if (failed(runner.start()))
      return failure();
    Experiment &first = *runner.first;
    if (!options.carry.empty() && options.metric == Metric::None &&
        first.scorer->resultFor(Metric::Loss))
      options.metric = Metric::Loss;
    describeSites();
    if (failed(listTrials()) || failed(runner.prepare()) || failed(runTrials()))
      return failure();
    if (const Tally *tally = runner.ledger.find(reference.front().key);
        tally && options.metric != Metric::None && tally->scores.count == 0 &&
        !runner.isInterrupted)
      return emitError(UnknownLoc::get(first.function.getContext()),
                       "the metric counted nothing in any batch: every "
                       "position is padding or has no label");
    if (options.search && !runner.isInterrupted &&
        failed(options.choices.empty() ? searchSites() : searchChoices()))
      return failure();
    results = collected();
    return success();
  }

private:
  void describeSites() {
    for (const PlannedSite &planned : runner.first->sites) {
      const Site &site = planned.site;
      results.sites.push_back({.op = site.describe(),
                               .name = nameOf(site),
                               .source = sourceOf(site),
                               .elements = countOf(site.value),
                               .bits = bitsOf(elementOf(site.value)),
                               .layer = homeOf(planned)});
      ids.push_back(planned.id);
    }
    results.layers = treeOf(results.sites);
    results.masks = runner.masks;
  }

  /// A format or a recipe that is given twice is run twice.
  void add(std::vector<Trial> &list, Trial::Rounding rounding) {
    Trial &trial = list.emplace_back(std::move(rounding), options.metric);
    if (int earlier = repeats[trial.key]++)
      trial.key += " #" + std::to_string(earlier);
  }

  Trial aloneAt(ArrayRef<size_t> sites) const {
    Trial::Alone alone{&palette, 0, {}};
    for (size_t site : sites)
      alone.ids.emplace_back(ids[site]);
    return {std::move(alone), options.metric};
  }

  LogicalResult listTrials() {
    add(reference, Trial::Unrounded());
    ranges.emplace_back(Trial::Ranges{ids}, Metric::None).key +=
        " in " + options.profile.str();
    for (int exponent : options.exponentBits)
      for (int mantissa : options.mantissaBits)
        add(formats, Format::reducePrecision(exponent, mantissa));
    for (const Format &format : options.formats)
      add(formats, format);

    for (const Accumulator &accumulator : options.accumulators)
      add(accumulators, accumulator);

    std::vector<Recipe> all = options.recipes;
    llvm::append_range(all, options.choices);
    FailureOr<std::vector<Plan>> plans = plansOf(*runner.first->module, all);
    if (failed(plans))
      return failure();
    Storage ofAll;
    auto roundsWeight = [](const PlannedSite &planned) {
      return planned.isWeight && planned.round &&
             planned.round->mode == RoundingMode::NearestEven;
    };
    for (const Plan &plan : *plans) {
      ofAll.cover(plan);
      results.roundsWeights |= llvm::any_of(plan, roundsWeight);
    }
    results.roundsWeights |= llvm::any_of(runner.first->sites, roundsWeight) &&
                             llvm::any_of(formats, [](const Trial &trial) {
                               return std::get<Format>(trial.rounding).mode ==
                                      RoundingMode::NearestEven;
                             });
    for (auto [recipe, plan] : llvm::zip_equal(all, *plans)) {
      add(recipes, recipe);
      Storage own;
      own.cover(plan);
      recipeBits.push_back({recipe.name,
                            own.of(plan, false).mean().value_or(0),
                            {},
                            ofAll.of(plan, true).mean()});
    }

    if (!options.sensitivity)
      return success();
    palette = {{"", {{options.sites, options.sensitivity}}}};
    auto addAlone = [&](ArrayRef<size_t> sites) {
      if (Trial trial = aloneAt(sites); !repeats[trial.key]++)
        sensitivity.push_back(std::move(trial));
    };
    for (const LayerNode &layer : results.layers)
      addAlone(layer.allSites);
    for (size_t site = 0; site < ids.size(); ++site)
      addAlone(site);
    return success();
  }

  LogicalResult runTrials() {
    std::vector<Trial> all;
    for (auto [stage, trials] : {std::pair{"reference", &reference},
                                 {"recipes", &recipes},
                                 {"formats", &formats},
                                 {"accumulators", &accumulators},
                                 {"ranges", &ranges},
                                 {"sensitivity", &sensitivity}})
      if (!runner.isSingle())
        llvm::append_range(all, *trials);
      else if (failed(runner.run(stage, *trials)))
        return failure();
    return runner.run("batches", all);
  }

  /// `results`, with all that the ledger has.
  StudyResults collected() const {
    StudyResults found = results;
    found.interrupted = runner.isInterrupted;
    found.state = runner.ledger.str();
    if (std::optional<Difference> own =
            runner.differenceOf(reference.front())) {
      found.batches = runner.ledger.find(reference.front().key)->batches;
      found.reference = own->metric;
    }
    size_t cells = options.exponentBits.size() * options.mantissaBits.size();
    for (auto [number, trial] : llvm::enumerate(formats))
      if (std::optional<Difference> difference = runner.differenceOf(trial))
        found.formats.push_back(
            {std::get<Format>(trial.rounding), *difference, number < cells});
    for (auto [trial, result] : llvm::zip_equal(recipes, recipeBits))
      if (std::optional<Difference> difference = runner.differenceOf(trial))
        found.recipes.emplace_back(result).difference = *difference;
    size_t named = accumulators.size() -
                   options.fractionBits.size() * options.promotions.size();
    for (auto [number, trial] : llvm::enumerate(accumulators))
      if (std::optional<Difference> difference = runner.differenceOf(trial))
        found.accumulators.push_back(
            {options.accumulators[number], *difference, number >= named});
    if (const Tally *tally = runner.ledger.find(ranges.front().key))
      for (auto [site, range] : llvm::zip(found.sites, tally->ranges))
        site.range = range;
    if (options.sensitivity) {
      for (auto [number, site] : llvm::enumerate(found.sites))
        site.alone = runner.differenceOf(aloneAt(number), /*isBrief=*/true);
      for (LayerNode &layer : found.layers)
        layer.alone =
            runner.differenceOf(aloneAt(layer.allSites), /*isBrief=*/true);
    }
    found.verdict = judge(found);
    return found;
  }

  LogicalResult searchChoices() {
    FailureOr<std::optional<SearchResult>> found =
        searchLayers(runner, collected());
    results.search = found.value_or(std::nullopt);
    return found;
  }

  LogicalResult searchSites() {
    constexpr int64_t usualRunsPerSite = 8;
    auto byIds = [&](const Assignment &assignment) {
      Trial::Assigned assigned;
      for (auto [id, format] : llvm::zip_equal(ids, assignment))
        if (format)
          assigned.emplace_back(id, *format);
      return assigned;
    };
    SearchResult found;
    bool hasFailed = false;
    auto measure = [&](const Trial &trial) {
      hasFailed =
          hasFailed || failed(runner.run("search", trial, found.runs,
                                         usualRunsPerSite * std::ssize(ids)));
      return hasFailed || runner.isInterrupted ? std::nullopt
                                               : runner.differenceOf(trial);
    };
    std::optional<Assignment> assignment =
        searchFormats(collected(), [&](const Assignment &tried) {
          ++found.runs;
          return measure({byIds(tried), options.metric});
        });
    if (!assignment)
      return failure(hasFailed);

    // What is checked is the program with the formats written into it.
    Trial written(byIds(*assignment), options.metric);
    written.key += ", written";
    written.isWritten = true;
    std::optional<Difference> difference = measure(written);
    if (!difference)
      return failure(hasFailed);
    llvm::raw_string_ostream text(found.program);
    runner.first->programFor(byIds(*assignment))
        ->print(text, OpPrintingFlags().enableDebugInfo());
    found.difference = *difference;
    found.meanBits = meanBits(results.sites, *assignment);
    for (auto [site, format] : llvm::zip_equal(results.sites, *assignment))
      site.chosen = format;
    results.search = std::move(found);
    return success();
  }

  StudyResults &results;
  StudyOptions &options;
  Runner runner;
  std::vector<std::string> ids;
  /// The one recipe of a sensitivity study.
  std::vector<Recipe> palette;
  std::vector<Trial> reference, recipes, formats, accumulators, ranges,
      sensitivity;
  std::vector<RecipeResult> recipeBits;
  llvm::StringMap<int> repeats;
};

} // namespace

FailureOr<StudyResults> runStudy(Batches &batches,
                                 const StudyOptions &options) {
  StudyResults results;
  results.options = options;
  if (failed(report(batches.context, check(options))) ||
      failed(Study(batches, results).run()))
    return failure();
  return results;
}

FailureOr<StudyResults> runStudy(ModuleOp module, ArrayRef<ArrayView> inputs,
                                 const StudyOptions &options) {
  if (failed(selectEntry(module, options.entry)) || failed(inlineCalls(module)))
    return failure();
  OneBatch batch(module, inputs);
  return runStudy(batch, options);
}

} // namespace rp
