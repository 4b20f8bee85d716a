// The search for a recipe for each layer. It first measures the harm of each
// choice in each layer, which is the error that the choice adds. Then it starts
// from the cheapest choice everywhere, and sorts the possible upgrades by harm
// removed per bit. A binary search finds how many upgrades are needed to meet
// the tolerance.

#include "LayerSearch.h"

#include "../Core/Programs/SiteLocations.h"
#include "PlanExport.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

using BatchSet = Candidate::BatchSet;

/// With up to this many layers, each layer gets its own run for each choice.
constexpr size_t mostRankedSingly = 32;
/// Activations are not stored, so their bits only break ties.
constexpr double activationWeight = 1e-3;
/// This replaces an infinite harm, so that upgrades can still be compared.
constexpr double maxHarm = 1e100;

struct Layer {
  struct Option {
    SitePlan plan;
    double cost = 0, harm = 0;
  };
  std::string name;
  /// One option for each choice, and a last one for no rounding.
  std::vector<Option> options;
  BitCounter bits;
  /// The model's layers that share this choice.
  llvm::MapVector<std::string, BitCounter, std::map<std::string, unsigned>>
      members;
};

/// If the program has no layer names, each op counts as a layer.
std::string layerNameOf(const PlannedSite &planned) {
  std::string name = owningLayerOf(planned);
  if (name.empty())
    for (StringRef part : llvm::split(planned.id, '#'))
      name += (name.empty() ? "" : "#") +
              (part.ends_with("hs") ? part.drop_back(4) : part).str();
  return name;
}

/// The option chosen for each layer.
using Picks = std::vector<size_t>;

/// `rank` arranges many layers in a table, with rows of this length. It is a
/// multiple of the number of layers in one block of the model, so that a column
/// holds layers of the same kind.
size_t rowLength(ArrayRef<Layer> layers) {
  llvm::StringMap<int> kinds;
  for (const Layer &layer : layers) {
    std::string kind = layer.name;
    llvm::erase_if(kind, llvm::isDigit);
    ++kinds[kind];
  }
  auto side = static_cast<size_t>(std::ceil(std::sqrt(layers.size())));
  size_t period =
      llvm::count_if(kinds, [](const auto &kind) { return kind.second > 1; });
  return period == 0 || period > 2 * side ? side : llvm::alignTo(side, period);
}

class LayerSearcher {
public:
  LayerSearcher(Runner &runner, const WeightSizes &sizes,
                const LayerSearch &question, const StudyResults &results)
      : runner(runner), sizes(sizes), results(results),
        objective(results.options.objective), choices(question.choices),
        module(*runner.firstProgram->module), none(choices.size()),
        searchBatches(results.batches > 1 ? BatchSet::Search : BatchSet::All) {}

  FailureOr<std::optional<SearchResult>> run() {
    if (failed(findLayers()) || failed(rank()))
      return failure();
    if (runner.isInterrupted)
      return std::optional<SearchResult>();
    findPath();
    expected = runs + llvm::Log2_64_Ceil(path.size()) + 2;
    size_t point =
        *llvm::partition_point(llvm::seq(path.size() - 1), [&](size_t tried) {
          std::optional<Difference> found = measure(path[tried], searchBatches);
          return found && (found->metric()
                               ? found->metric()->cautiousDistance
                               : found->objectiveError()) > objective.tolerance;
        });

    LayerSearchResult layerSearch;
    std::optional<Difference> whole;
    for (size_t stride = 1;
         (whole = measure(path[point], BatchSet::All)) &&
         !whole->isWithin(objective.tolerance) && point + 1 < path.size();
         stride *= 2) {
      point = std::min(point + stride, path.size() - 1);
      layerSearch.wasWidened = true;
    }
    // The ranking is noisy, so a single choice for all layers may be cheaper
    // and still pass.
    Picks picks = path[point];
    for (auto [choice, result] :
         llvm::enumerate(ArrayRef(results.recipes).take_back(choices.size())))
      if (Picks uniform(layers.size(), choice);
          costOf(uniform) < costOf(picks) &&
          result.difference.isWithin(objective.tolerance) &&
          measure(uniform, searchBatches)
              .value_or(Difference())
              .isWithin(objective.tolerance)) {
        picks = uniform;
        whole = measure(picks, BatchSet::All);
      }
    if (searchBatches != BatchSet::All)
      layerSearch.heldOut =
          measure(picks, BatchSet::HeldOut, &layerSearch.heldOutBatches);
    if (hasFailed)
      return failure();
    if (runner.isInterrupted)
      return std::optional<SearchResult>();
    return describe(picks, *whole, std::move(layerSearch));
  }

private:
  LogicalResult findLayers() {
    FailureOr<std::vector<SitePlan>> found = planRecipes(module, choices);
    if (failed(found))
      return failure();
    plans = std::move(*found);
    // Layers that read the same input share one choice, under the name of the
    // first.
    llvm::EquivalenceClasses<size_t> fused;
    llvm::StringMap<size_t> numbers;
    DenseMap<Value, size_t> readers;
    for (const SitePlan &plan : plans) {
      bits.cover(plan);
      for (const PlannedSite &planned : plan) {
        size_t number =
            numbers.try_emplace(layerNameOf(planned), numbers.size())
                .first->second;
        Value input = layerInputOf(planned);
        fused.unionSets(input ? readers.try_emplace(input, number).first->second
                              : number,
                        number);
      }
    }
    DenseMap<size_t, size_t> places;
    for (auto [choice, plan] : llvm::enumerate(plans))
      for (const PlannedSite &planned : plan) {
        std::string name = layerNameOf(planned);
        auto [entry, isNew] = places.try_emplace(
            fused.getLeaderValue(numbers[name]), layers.size());
        if (isNew)
          layers.push_back(
              {name, std::vector<Layer::Option>(none + 1), {}, {}});
        Layer &layer = layers[entry->second];
        layer.options[choice].plan.push_back(planned);
        layer.bits.cover(planned);
        layer.members[name].cover(planned);
      }
    for (Layer &layer : layers)
      for (Layer::Option &option : layer.options)
        option.cost = layer.bits.of(option.plan, true).bits +
                      activationWeight * layer.bits.of(option.plan, false).bits;
    return success();
  }

  /// The KL divergence is the expected rise in log perplexity, and is less
  /// noisy.
  bool ranksByDivergence() const {
    return objective.isJudgedBy(Metric::KL) ||
           objective.isJudgedBy(Metric::Perplexity) ||
           objective.isJudgedBy(Metric::Top1);
  }

  bool ranksByScores() const {
    return objective.isJudgedBy(Metric::Custom) ||
           objective.isJudgedBy(Metric::Loss);
  }

  /// The harm of several layers is roughly the sum of their harms. It is never
  /// negative, so noise cannot make a rounding look helpful.
  double harmOf(const Candidate &candidate) const {
    Difference difference = *runner.differenceOf(candidate);
    double harm = std::pow(difference.objectiveError(), 2);
    if (ranksByDivergence()) {
      harm = difference.metric()->distance;
    } else if (ranksByScores()) {
      // A count, such as of correct answers, may not change at all. The
      // outputs' error then breaks the tie.
      constexpr double tieBreak = 1e-2;
      const PairedScores &scores = runner.store.find(candidate.key())->scores;
      double unit = difference.metric()->reference;
      harm = scores.differenceSquares / scores.countSquares /
                 (unit == 0 ? 1 : unit * unit) +
             std::pow(tieBreak * std::min(difference.error, 1.0), 2);
    }
    return harm < maxHarm && !difference.gaveUp ? harm : maxHarm;
  }

  /// Measures each layer's harm. With many layers, it rounds whole rows and
  /// whole columns of their table instead, and divides each row's harm among
  /// its layers in proportion to the columns' harms.
  LogicalResult rank() {
    std::vector<Metric> metrics =
        ranksByDivergence() ? std::vector{Metric::builtIn(Metric::KL)}
                            : ArrayRef(objective.metrics).take_front().vec();
    size_t count = layers.size(),
           length = count > mostRankedSingly ? rowLength(layers) : 1,
           rows = llvm::divideCeil(count, length),
           groups = rows + (length > 1 ? length : 0);
    std::vector<Candidate> candidates;
    for (size_t choice = 0; choice < none; ++choice)
      for (size_t group = 0; group < groups; ++group) {
        Candidate::Subset subset{&choices, choice, {}};
        for (size_t i = 0; i < count; ++i)
          if (group == i / length || group == rows + i % length)
            for (const PlannedSite &planned : layers[i].options[choice].plan)
              subset.ids.emplace_back(planned.id);
        candidates.emplace_back(std::move(subset), metrics, searchBatches);
      }
    runs = std::ssize(candidates);
    if (failed(runner.run("ranking", candidates)) || runner.isInterrupted)
      return success(runner.isInterrupted);

    for (size_t choice = 0; choice < none; ++choice) {
      auto harms = llvm::map_to_vector(
          ArrayRef(candidates).slice(choice * groups, groups),
          [&](const Candidate &candidate) { return harmOf(candidate); });
      double ofColumns = llvm::sum_of(ArrayRef(harms).drop_front(rows));
      for (size_t i = 0; i < count; ++i)
        if (Layer::Option &option = layers[i].options[choice];
            !option.plan.empty())
          option.harm =
              harms[i / length] *
              (ofColumns > 0 ? harms[rows + i % length] / ofColumns : 1);
    }
    return success();
  }

  void findPath() {
    struct Step {
      double gain;
      size_t layer, option;
    };
    std::vector<Step> steps;
    Picks picks;
    for (auto [number, layer] : llvm::enumerate(layers)) {
      ArrayRef<Layer::Option> all = layer.options;
      // In reverse order, so that no rounding wins a tie.
      auto numbers = llvm::to_vector(llvm::reverse(llvm::seq(all.size())));
      size_t at = std::ranges::min(numbers, {}, [&](size_t option) {
        return std::pair(all[option].cost, all[option].harm);
      });
      picks.push_back(at);
      for (double last = HUGE_VAL; at != none;) {
        auto gainOf = [&](size_t option) {
          double price = all[option].cost - all[at].cost;
          return price > 0 ? (all[at].harm - all[option].harm) / price
                           : -HUGE_VAL;
        };
        size_t next = std::ranges::max(numbers, {}, gainOf);
        last = std::min(last, gainOf(next));
        steps.push_back({last, number, at = next});
      }
    }
    // The upgrades of one layer stay in the order of their costs.
    std::ranges::sort(steps, {}, [&](const Step &step) {
      return std::tuple(-step.gain, step.layer,
                        layers[step.layer].options[step.option].cost,
                        step.option);
    });
    path = {picks};
    for (const Step &step : steps) {
      picks[step.layer] = step.option;
      path.push_back(picks);
    }
  }

  double costOf(const Picks &picks) const {
    double cost = 0;
    for (auto [layer, option] : llvm::zip_equal(layers, picks))
      cost += layer.options[option].cost;
    return cost;
  }

  SitePlan planOf(const Picks &picks) const {
    SitePlan plan;
    for (auto [layer, option] : llvm::zip_equal(layers, picks))
      llvm::append_range(plan, layer.options[option].plan);
    return plan;
  }

  /// Runs the very recipe that the user would get.
  std::optional<Difference> measure(const Picks &picks, BatchSet batchSet,
                                    int64_t *batches = nullptr) {
    if (hasFailed || runner.isInterrupted)
      return std::nullopt;
    FailureOr<Recipe> recipe = recipeFor(module, planOf(picks));
    hasFailed = failed(recipe);
    if (hasFailed)
      return std::nullopt;
    Candidate candidate(*recipe, objective.metrics, batchSet);
    hasFailed = failed(runner.run("search", candidate, runs, expected));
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
        llvm::to_vector(llvm::seq(none)), {}, [&](size_t choice) {
          const Layer::Option &option = layer.options[choice];
          return std::tuple(option.plan.empty(), option.cost, -option.harm);
        });
  }

  /// Turns a harm into the figure that reports show. Except for a divergence,
  /// a harm is a square. A share of `maxHarm` is still infinite.
  double sensitivityOf(double harm) const {
    return harm > std::sqrt(maxHarm) ? HUGE_VAL
           : ranksByDivergence()     ? harm
                                     : std::sqrt(harm);
  }

  std::optional<SearchResult> describe(const Picks &picks,
                                       const Difference &difference,
                                       LayerSearchResult layerSearch) const {
    SitePlan plan = planOf(picks);
    layerSearch.recipe = *recipeFor(module, plan);
    layerSearch.bitsPerWeight = bits.of(plan, true).mean();
    if (llvm::Error error =
            asCompressedTensors(plan).moveInto(layerSearch.configuration))
      layerSearch.whyNoConfiguration = llvm::toString(std::move(error));
    for (auto [layer, option] : llvm::zip_equal(layers, picks))
      for (const auto &[name, member] : layer.members) {
        const SitePlan &own = layer.options[option].plan;
        BitCounter::Total total =
            member.of(own, layerSearch.bitsPerWeight.has_value());
        bool isRounded =
            llvm::any_of(own, [&name = name](const PlannedSite &planned) {
              return layerNameOf(planned) == name;
            });
        size_t cheapest = cheapestChoiceOf(layer);
        layerSearch.layers.push_back(
            {name, isRounded ? choices[option].name : "",
             std::llround(total.elements), total.mean().value_or(0),
             sensitivityOf(layer.options[cheapest].harm),
             choices[cheapest].name});
      }
    layerSearch.sensitivityMeasure =
        ranksByDivergence() ? "KL divergence"
        : ranksByScores()
            ? "typical change in " + objective.metrics.front().name
            : "relative error";
    layerSearch.isSensitivityEstimated = layers.size() > mostRankedSingly;
    return SearchResult{"",
                        difference,
                        bits.of(plan, false).mean().value_or(0),
                        runs,
                        {},
                        std::move(layerSearch),
                        sizes.bytesWith(plan)};
  }

  Runner &runner;
  const WeightSizes &sizes;
  const StudyResults &results;
  const Objective &objective;
  const std::vector<Recipe> &choices;
  ModuleOp module;
  /// The number of the option that leaves a layer unrounded.
  size_t none;
  BatchSet searchBatches;
  std::vector<SitePlan> plans;
  BitCounter bits;
  std::vector<Layer> layers;
  std::vector<Picks> path;
  llvm::StringSet<> measured;
  int64_t runs = 0, expected = 0;
  bool hasFailed = false;
};

} // namespace

FailureOr<std::optional<SearchResult>>
searchLayers(Runner &runner, const WeightSizes &sizes,
             const LayerSearch &question, const StudyResults &results) {
  return LayerSearcher(runner, sizes, question, results).run();
}

} // namespace rp
