// Runs all the questions of a study on one set of batches.

#include "rp/Study/Study.h"

#include "Search/LayerSearch.h"
#include "Search/SiteSearch.h"
#include "Sweep/Models.h"
#include "Sweep/Sites.h"
#include "Sweep/Sweeps.h"
#include "Sweep/Verdict.h"

#include "rp/Formats/Grid.h"
#include "rp/Transforms/Rewrites.h"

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

CandidateTraits traitsOf(const StudyOptions &options) {
  CandidateTraits traits;
  const FormatSweep &formats = options.formatSweep;
  traits.hasRuntimeFormats =
      formats.gridSize() > 0 ||
      llvm::any_of(formats.named, std::mem_fn(&Format::fitsOperand));
  traits.hasPlainFormats =
      llvm::all_of(formats.named, [](const Format &format) {
        return !format.fitsOperand() || isPlainFormat(format);
      });
  for (const Recipe &choice : options.layerChoices())
    for (const Recipe::Rule &rule : choice.rules)
      if (Recipe::Sum sum = rule.accumulate.value_or(std::nullopt))
        traits.hasTensorCores |= sum->core() != nullptr;
  std::string selections = options.program.sites;
  for (const Recipe &recipe : options.allRecipes())
    for (const Recipe::Rule &rule : recipe.rules)
      selections += rule.at;
  traits.mentionsKvCache = StringRef(selections).contains_insensitive("kv");
  return traits;
}

class Study {
public:
  Study(Batches &batches, const StudyOptions &options)
      : batches(batches), base{options},
        runner(batches, base.options, traitsOf(options)) {
    runner.checkpoint = [this] {
      const RunControl &control = base.options.control;
      if (!control.checkpoint)
        return success();
      StudyResults partial = collect();
      partial.interrupted = true;
      return control.checkpoint(partial);
    };
  }

  FailureOr<StudyResults> run() {
    if (failed(plan()) || failed(runner.prepare()) || failed(runSweeps()) ||
        failed(checkMetricCount()) || failed(runSearch()))
      return failure();
    return collect();
  }

private:
  /// Reads the first batch, whose program decides the sites and the sweeps.
  LogicalResult plan() {
    if (failed(runner.start()))
      return failure();
    Objective &objective = base.options.objective;
    if (objective.defaultsToLoss && objective.metrics.empty() &&
        runner.firstProgram->scorer->resultFor(Metric::Loss))
      objective.metrics = {Metric::builtIn(Metric::Loss)};
    base.sites = describeSites(runner.firstProgram->sites);
    base.layers = buildLayerTree(base.sites);
    base.masks = runner.masks;
    // Accumulators do not change the weights, and a training step keeps its
    // own unrounded.
    if (base.options.accumulatorSweep.empty() && !runner.hasBackwardPass)
      sizes = WeightSizes(runner.firstProgram->function, base.options.program);
    base.referenceWeightBytes = sizes.bytesWith({});
    if (const auto *byLayer = std::get_if<LayerSearch>(&base.options.search);
        byLayer &&
        failed(checkBudget(*runner.firstProgram->module, sizes, *byLayer)))
      return failure();
    FailureOr<std::vector<Sweep>> planned = planSweeps(runner, sizes, base);
    if (failed(planned))
      return failure();
    sweeps = std::move(*planned);
    if (base.options.models.empty())
      return success();
    FailureOr<Sweep> models = modelSweep(runner, batches, base.options);
    if (succeeded(models))
      sweeps.push_back(std::move(*models));
    return models;
  }

  /// With several batches, all sweeps run together, so that each batch is read
  /// only once.
  LogicalResult runSweeps() {
    std::vector<Candidate> due;
    for (const Sweep &sweep : sweeps) {
      llvm::append_range(due, sweep.candidates);
      // The reference joins the first candidates, which need its tiles too.
      bool waits =
          runner.firstProgram->tiledResult && due.size() == 1 &&
          std::holds_alternative<Candidate::Unrounded>(due[0].rounding);
      if (runner.hasOneBatch() && !waits &&
          failed(runner.run(sweep.stage, std::exchange(due, {}))))
        return failure();
    }
    return runner.run("batches", due);
  }

  LogicalResult checkMetricCount() const {
    const Objective &objective = base.options.objective;
    Candidate reference(Candidate::Unrounded(), objective.metrics);
    for (auto [metric, key] : llvm::zip(reference.metrics, reference.keys))
      if (const Totals *totals = runner.store.find(key);
          totals && totals->scores.count == 0 && !runner.isInterrupted)
        return emitError(
                   UnknownLoc::get(runner.firstProgram->function.getContext()))
               << objective.describe(metric)
               << " counted nothing in any batch: every position is padding "
                  "or has no label";
    return success();
  }

  LogicalResult runSearch() {
    const StudyOptions &options = base.options;
    if (!options.hasSearch() || runner.isInterrupted)
      return success();
    const auto *byLayer = std::get_if<LayerSearch>(&options.search);
    FailureOr<std::optional<SearchResult>> found =
        byLayer ? searchLayers(runner, sizes, *byLayer, collect())
                : searchSites(runner, sizes, collect());
    base.search = found.value_or(std::nullopt);
    return found;
  }

  /// Returns the results so far.
  StudyResults collect() const {
    StudyResults results = base;
    results.interrupted = runner.isInterrupted;
    results.state = runner.store.str();
    for (const Sweep &sweep : sweeps)
      sweep.collect(runner, sweep.candidates, results);
    results.verdict = verdictOf(results);
    return results;
  }

  Batches &batches;
  /// The part of the results that does not come from the sweeps.
  StudyResults base;
  Runner runner;
  WeightSizes sizes;
  std::vector<Sweep> sweeps;
};

} // namespace

FailureOr<StudyResults> runStudy(Batches &batches,
                                 const StudyOptions &options) {
  if (failed(report(batches.context, options.validate())))
    return failure();
  return Study(batches, options).run();
}

FailureOr<StudyResults> runStudy(ModuleOp module, ArrayRef<ArrayView> inputs,
                                 const StudyOptions &options) {
  if (failed(selectEntry(module, options.program.entry)) ||
      failed(inlineCalls(module)))
    return failure();
  OneBatch batch(module, inputs);
  return runStudy(batch, options);
}

} // namespace rp
