// The search for a recipe for each layer. It starts from the cheapest choice
// everywhere, and takes the upgrades that remove the most harm per bit, until
// the budget is spent or the tolerance is met.

#include "LayerSearch.h"

#include "PlanExport.h"
#include "Ranking.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

using BatchSet = Candidate::BatchSet;
using Layer = LayerOptions::Layer;
using Option = LayerOptions::Option;

/// This many runs go where the harms say that the tolerance is met. Later ones
/// halve what is left.
constexpr int guidedRuns = 4;
/// Two mixes whose costs differ by less than this share are as good.
constexpr double sameCost = 0.005;
constexpr size_t mostCurvePoints = 128;

bool isWithinBudget(const LayerSearch &question, const LayerOptions &options,
                    const WeightSizes &sizes, const Picks &picks) {
  SitePlan plan = options.planOf(picks);
  return options.bits.of(plan, true).mean().value_or(NAN) <=
             question.bits.value_or(HUGE_VAL) &&
         (!question.weightBytes ||
          static_cast<double>(sizes.bytesWith(plan).value_or(INT64_MAX)) <=
              *question.weightBytes);
}

class LayerSearcher {
public:
  LayerSearcher(Runner &runner, const WeightSizes &sizes,
                const LayerSearch &question, const StudyResults &results,
                ArrayRef<SitePlan> plans)
      : runner(runner), sizes(sizes), question(question), results(results),
        objective(results.options.objective), choices(question.choices),
        module(*runner.firstProgram->module),
        searchBatches(results.batches > 1 ? BatchSet::Search : BatchSet::All),
        options(plans), ranking(runner, question, results, searchBatches) {}

  FailureOr<std::optional<SearchResult>> run() {
    if (failed(ranking.rank(options.layers)))
      return failure();
    runs = ranking.runs;
    upgrades = options.upgrades();
    path = {options.cheapest()};
    for (const LayerOptions::Upgrade &upgrade : upgrades)
      path.emplace_back(path.back())[upgrade.layer] = upgrade.to;
    Picks picks = question.hasBudget() ? spendBudget() : meetTolerance();
    std::optional<Difference> whole = measure(picks, BatchSet::All);
    if (searchBatches != BatchSet::All)
      found.heldOut = measure(picks, BatchSet::HeldOut, &found.heldOutBatches);
    if (hasFailed)
      return failure();
    if (runner.isInterrupted)
      return std::optional<SearchResult>();
    return describe(picks, *whole);
  }

private:
  double costOf(const Picks &picks) const {
    return options.total(picks, &Option::cost);
  }
  double estimateOf(const Picks &picks) const {
    return ranking.sensitivityOf(options.total(picks, &Option::harm));
  }
  /// The run of each choice in all layers.
  ArrayRef<RecipeResult> uniformRuns() const {
    return ArrayRef(results.recipes).take_back(choices.size());
  }

  /// An upgrade that is too large is skipped, since a later one may fit.
  Picks spendBudget() {
    auto fits = [&](const Picks &picks) {
      return isWithinBudget(question, options, sizes, picks);
    };
    Picks picks = path.front();
    for (const LayerOptions::Upgrade &upgrade : upgrades)
      if (size_t &pick = picks[upgrade.layer]; pick == upgrade.from)
        if (pick = upgrade.to; !fits(picks))
          pick = upgrade.from;
    expected = runs + 2;
    // The ranking is noisy, so a single choice for all layers may be better.
    double error =
        measure(picks, BatchSet::All).value_or(Difference()).objectiveError();
    for (auto [choice, result] : llvm::enumerate(uniformRuns()))
      if (Picks uniform(picks.size(), choice);
          result.difference.objectiveError() < error && fits(uniform)) {
        picks = uniform;
        error = result.difference.objectiveError();
      }
    return picks;
  }

  /// The first point of the path that passes on the search's batches.
  size_t findFirstPass() {
    size_t low = 0, high = path.size() - 1;
    double allowed = objective.tolerance;
    for (int tries = 0;
         low < high && costOf(path[low]) < costOf(path[high]) * (1 - sameCost);
         ++tries) {
      size_t tried = tries >= guidedRuns
                         ? (low + high) / 2
                         : *llvm::partition_point(
                               llvm::seq(low, high - 1), [&](size_t point) {
                                 return estimateOf(path[point]) > allowed;
                               });
      std::optional<Difference> run = measure(path[tried], searchBatches);
      if (!run)
        break;
      double error = run->metric() ? run->metric()->cautiousDistance
                                   : run->objectiveError();
      allowed = estimateOf(path[tried]) * objective.tolerance / error;
      if (error <= objective.tolerance)
        high = tried;
      else
        low = tried + 1;
    }
    return high;
  }

  Picks meetTolerance() {
    expected = runs + guidedRuns + 2;
    size_t point = findFirstPass();
    auto misses = [&](const Picks &picks, BatchSet batches) {
      return !measure(picks, batches)
                  .value_or(Difference())
                  .isWithin(objective.tolerance);
    };
    for (size_t stride = 1;
         misses(path[point], BatchSet::All) && point + 1 < path.size();
         stride *= 2) {
      point = std::min(point + stride, path.size() - 1);
      found.wasWidened = true;
    }
    // The ranking is noisy, so a single choice for all layers may be cheaper
    // and still pass.
    Picks picks = path[point];
    for (auto [choice, result] : llvm::enumerate(uniformRuns()))
      if (Picks uniform(picks.size(), choice);
          costOf(uniform) < costOf(picks) &&
          result.difference.isWithin(objective.tolerance) &&
          !misses(uniform, searchBatches))
        picks = uniform;
    return picks;
  }

  /// Runs the very recipe that the user would get.
  std::optional<Difference> measure(const Picks &picks, BatchSet batchSet,
                                    int64_t *batches = nullptr) {
    if (hasFailed || runner.isInterrupted)
      return std::nullopt;
    FailureOr<Recipe> recipe = recipeFor(module, options.planOf(picks));
    hasFailed = failed(recipe);
    if (hasFailed)
      return std::nullopt;
    std::vector candidates{Candidate(*recipe, objective.metrics, batchSet)};
    // A run on all batches is probably the last, and can share its work with
    // the one on those held out.
    if (batchSet == BatchSet::All && searchBatches != BatchSet::All)
      candidates.emplace_back(*recipe, objective.metrics, BatchSet::HeldOut);
    hasFailed = failed(runner.run("search", candidates, runs, expected));
    const Candidate &candidate = candidates.front();
    runs += measured.insert(candidate.key()).second;
    if (hasFailed || runner.isInterrupted)
      return std::nullopt;
    if (batches)
      *batches = runner.store.find(candidate.key())->batches;
    return runner.differenceOf(candidate);
  }

  /// Among the choices that affect the layer, the one with the fewest bits.
  size_t cheapestChoiceOf(const Layer &layer) const {
    return std::ranges::min(
        llvm::to_vector(llvm::seq(choices.size())), {}, [&](size_t choice) {
          const Option &option = layer.options[choice];
          return std::tuple(option.plan.empty(), option.cost, -option.harm);
        });
  }

  CurvePoint pointOf(const Picks &picks, double error,
                     std::string name = "") const {
    SitePlan plan = options.planOf(picks);
    return {options.bits.of(plan, found.bitsPerWeight.has_value())
                .mean()
                .value_or(0),
            sizes.bytesWith(plan), error, std::move(name)};
  }

  /// The curve ends where no layer's upgrade to another choice is left, unless
  /// the result lies beyond that.
  void drawCurve(const Picks &picks, const Difference &difference) {
    size_t last = 0;
    for (auto [number, upgrade] : llvm::enumerate(upgrades))
      if (upgrade.to < choices.size() || choices.size() == 1 ||
          costOf(path[number]) < costOf(picks))
        last = number + 1;
    for (size_t i = 0, steps = std::min(last, mostCurvePoints - 1); i <= steps;
         ++i) {
      const Picks &point = path[i * last / std::max<size_t>(steps, 1)];
      found.curve.push_back(pointOf(point, estimateOf(point)));
    }
    auto addRun = [&](const Picks &own, const Difference &run,
                      const std::string &name) {
      if (std::optional<double> error = ranking.sensitivityOf(run))
        found.measuredPoints.push_back(pointOf(own, *error, name));
    };
    for (auto [choice, result] : llvm::enumerate(uniformRuns()))
      addRun(Picks(picks.size(), choice), result.difference, result.name);
    addRun(picks, difference, "search");
  }

  std::optional<SearchResult> describe(const Picks &picks,
                                       const Difference &difference) {
    SitePlan plan = options.planOf(picks);
    found.recipe = *recipeFor(module, plan);
    found.bitsPerWeight = options.bits.of(plan, true).mean();
    if (llvm::Error error =
            asCompressedTensors(plan).moveInto(found.configuration))
      found.whyNoConfiguration = llvm::toString(std::move(error));
    for (auto [layer, option] : llvm::zip_equal(options.layers, picks))
      for (const auto &[name, member] : layer.members) {
        const SitePlan &own = layer.options[option].plan;
        BitCounter::Total total =
            member.of(own, found.bitsPerWeight.has_value());
        bool isRounded =
            llvm::any_of(own, [&name = name](const PlannedSite &planned) {
              return layerNameOf(planned) == name;
            });
        size_t cheapest = cheapestChoiceOf(layer);
        found.layers.push_back(
            {name, isRounded ? choices[option].name : "",
             std::llround(total.elements), total.mean().value_or(0),
             ranking.sensitivityOf(layer.options[cheapest].harm),
             choices[cheapest].name});
      }
    found.sensitivityMeasure = ranking.measureName();
    found.ranking = ranking.method;
    drawCurve(picks, difference);
    return SearchResult{"",
                        difference,
                        options.bits.of(plan, false).mean().value_or(0),
                        runs,
                        {},
                        std::move(found),
                        sizes.bytesWith(plan)};
  }

  Runner &runner;
  const WeightSizes &sizes;
  const LayerSearch &question;
  const StudyResults &results;
  const Objective &objective;
  const std::vector<Recipe> &choices;
  ModuleOp module;
  BatchSet searchBatches;
  LayerOptions options;
  Ranking ranking;
  std::vector<LayerOptions::Upgrade> upgrades;
  /// The mix before each upgrade, and after the last.
  std::vector<Picks> path;
  LayerSearchResult found;
  llvm::StringSet<> measured;
  int64_t runs = 0, expected = 0;
  bool hasFailed = false;
};

} // namespace

LogicalResult checkBudget(ModuleOp module, const WeightSizes &sizes,
                          const LayerSearch &question) {
  if (!question.hasBudget())
    return success();
  FailureOr<std::vector<SitePlan>> plans =
      planRecipes(module, question.choices);
  if (failed(plans))
    return failure();
  LayerOptions options(*plans);
  if (isWithinBudget(question, options, sizes, options.cheapest()))
    return success();
  SitePlan plan = options.planOf(options.cheapest());
  std::optional<double> bits = options.bits.of(plan, true).mean();
  std::optional<int64_t> bytes = sizes.bytesWith(plan);
  InFlightDiagnostic error = emitError(UnknownLoc::get(module.getContext()));
  if (!bits || (question.weightBytes && !bytes))
    return error << "a budget is for the weights of a model that does not "
                    "train, but the "
                    "choices round none; weight_argnums says which arguments "
                    "are weights";
  error << "with the cheapest choice in every layer, the weights take ";
  if (question.bits && *bits > *question.bits)
    error << numberText(*bits)
          << " bits each, scales included, but the budget is "
          << numberText(*question.bits);
  else
    error << *bytes << " bytes, but the budget is "
          << llvm::formatv("{0:F0}", *question.weightBytes).str();
  return error << "; raise it, or add a narrower choice";
}

FailureOr<std::optional<SearchResult>>
searchLayers(Runner &runner, const WeightSizes &sizes,
             const LayerSearch &question, const StudyResults &results) {
  FailureOr<std::vector<SitePlan>> plans =
      planRecipes(*runner.firstProgram->module, question.choices);
  if (failed(plans))
    return failure();
  return LayerSearcher(runner, sizes, question, results, *plans).run();
}

} // namespace rp
