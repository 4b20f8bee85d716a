// A search for one of the user's choices for each layer. It ranks the layers by
// the harm of each choice there, which gives a path from the fewest bits to no
// rounding on which each step undoes the most harm for its bits. Bisection then
// finds the first point on that path that is within the tolerance.

#include "../Core/Programs/SitePlans.h"
#include "SiteSearch.h"
#include "../Core/Programs/SiteLocations.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

using Share = Trial::Share;

/// Up to so many layers, each has a run of its own for each choice.
constexpr size_t mostRankedAlone = 32;
/// Activations are not stored, and their bits only break ties.
constexpr double activationWeight = 1e-3;
/// This stands for harm that is not finite, so that steps can be compared.
constexpr double utterHarm = 1e100;

struct Layer {
  struct Option {
    Plan plan;
    double cost = 0, harm = 0;
  };
  std::string name;
  /// One for each choice, and then one for none.
  std::vector<Option> options;
  Storage storage;
  /// The model's layers that it stands for.
  llvm::MapVector<std::string, Storage, std::map<std::string, unsigned>>
      members;
};

/// Without names, a layer is an op.
std::string layerNameOf(const PlannedSite &planned) {
  std::string name = homeOf(planned);
  if (name.empty())
    for (StringRef part : llvm::split(planned.id, '#'))
      name += (name.empty() ? "" : "#") +
              (part.ends_with("hs") ? part.drop_back(4) : part).str();
  return name;
}

/// The number of an option for each layer.
using Picks = std::vector<size_t>;

/// Layers are laid out in rows of this many, which is a multiple of the layers
/// in a block, so that a column holds layers of one kind.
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

class LayerSearch {
public:
  LayerSearch(Runner &runner, const StudyResults &results)
      : runner(runner), results(results), options(results.options),
        module(*runner.first->module), none(options.choices.size()),
        seen(results.batches > 1 ? Share::Searched : Share::All) {}

  FailureOr<std::optional<SearchResult>> run() {
    if (failed(findLayers()) || failed(rank()))
      return failure();
    if (runner.isInterrupted)
      return std::optional<SearchResult>();
    findPath();
    expected = runs + llvm::Log2_64_Ceil(path.size()) + 2;
    size_t point =
        *llvm::partition_point(llvm::seq(path.size() - 1), [&](size_t tried) {
          std::optional<Difference> found = measure(path[tried], seen);
          return found && (found->metric ? found->metric->cautiousDistance
                                         : found->judged()) > options.tolerance;
        });

    Deployment deployment;
    std::optional<Difference> whole;
    for (size_t stride = 1;
         (whole = measure(path[point], Share::All)) &&
         !whole->isWithin(options.tolerance) && point + 1 < path.size();
         stride *= 2) {
      point = std::min(point + stride, path.size() - 1);
      deployment.wasWidened = true;
    }
    // Noise may hide that one choice for all layers is cheaper still.
    Picks picks = path[point];
    for (auto [choice, result] : llvm::enumerate(
             ArrayRef(results.recipes).take_back(options.choices.size())))
      if (Picks uniform(layers.size(), choice);
          costOf(uniform) < costOf(picks) &&
          result.difference.isWithin(options.tolerance) &&
          measure(uniform, seen)
              .value_or(Difference())
              .isWithin(options.tolerance)) {
        picks = uniform;
        whole = measure(picks, Share::All);
      }
    if (seen != Share::All)
      deployment.heldOut =
          measure(picks, Share::HeldOut, &deployment.heldOutBatches);
    if (hasFailed)
      return failure();
    if (runner.isInterrupted)
      return std::optional<SearchResult>();
    return describe(picks, *whole, std::move(deployment));
  }

private:
  LogicalResult findLayers() {
    FailureOr<std::vector<Plan>> found = plansOf(module, options.choices);
    if (failed(found))
      return failure();
    plans = std::move(*found);
    // Layers that read one value get one choice, under the first one's name.
    llvm::EquivalenceClasses<size_t> fused;
    llvm::StringMap<size_t> numbers;
    DenseMap<Value, size_t> readers;
    for (const Plan &plan : plans) {
      storage.cover(plan);
      for (const PlannedSite &planned : plan) {
        size_t number =
            numbers.try_emplace(layerNameOf(planned), numbers.size())
                .first->second;
        Value input = inputOf(planned);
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
        layer.storage.cover(planned);
        layer.members[name].cover(planned);
      }
    for (Layer &layer : layers)
      for (Layer::Option &option : layer.options)
        option.cost =
            layer.storage.of(option.plan, true).bits +
            activationWeight * layer.storage.of(option.plan, false).bits;
    return success();
  }

  /// It is about the sum of its parts, and has no sign for noise to flip.
  double harmOf(const Trial &trial) const {
    Difference difference = *runner.differenceOf(trial);
    double harm = std::pow(difference.judged(), 2);
    if (trial.metric == Metric::KL) {
      harm = difference.metric->distance;
    } else if (trial.metric == Metric::Custom || trial.metric == Metric::Loss) {
      // A count, such as of right answers, may not move at all.
      constexpr double tieBreak = 1e-2;
      const PairedScores &scores = runner.ledger.find(trial.key)->scores;
      double unit = difference.metric->reference;
      harm = scores.gapSquares / scores.countSquares /
                 (unit == 0 ? 1 : unit * unit) +
             std::pow(tieBreak * std::min(difference.error, 1.0), 2);
    }
    return harm < utterHarm && !difference.gaveUp ? harm : utterHarm;
  }

  /// Many layers are run by rows and by columns. A layer's harm is then its
  /// row's, divided as the columns' are.
  LogicalResult rank() {
    // What perplexity rises by, on average, is the KL divergence.
    Metric metric =
        options.metric == Metric::Perplexity || options.metric == Metric::Top1
            ? Metric::KL
            : options.metric;
    size_t count = layers.size(),
           length = count > mostRankedAlone ? rowLength(layers) : 1,
           rows = llvm::divideCeil(count, length),
           groups = rows + (length > 1 ? length : 0);
    std::vector<Trial> trials;
    for (size_t choice = 0; choice < none; ++choice)
      for (size_t group = 0; group < groups; ++group) {
        Trial::Alone alone{&options.choices, choice, {}};
        for (size_t i = 0; i < count; ++i)
          if (group == i / length || group == rows + i % length)
            for (const PlannedSite &planned : layers[i].options[choice].plan)
              alone.ids.emplace_back(planned.id);
        trials.emplace_back(std::move(alone), metric, seen);
      }
    runs = std::ssize(trials);
    if (failed(runner.run("ranking", trials)) || runner.isInterrupted)
      return success(runner.isInterrupted);

    for (size_t choice = 0; choice < none; ++choice) {
      auto harms = llvm::map_to_vector(
          ArrayRef(trials).slice(choice * groups, groups),
          [&](const Trial &trial) { return harmOf(trial); });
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
      // From the last, so that none wins a tie.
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
    // A layer's steps keep their order, which is that of their costs.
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

  Plan planOf(const Picks &picks) const {
    Plan plan;
    for (auto [layer, option] : llvm::zip_equal(layers, picks))
      llvm::append_range(plan, layer.options[option].plan);
    return plan;
  }

  /// What is run is the recipe that the user would get.
  std::optional<Difference> measure(const Picks &picks, Share share,
                                    int64_t *batches = nullptr) {
    if (hasFailed || runner.isInterrupted)
      return std::nullopt;
    FailureOr<Recipe> recipe = recipeFor(module, planOf(picks));
    hasFailed = failed(recipe);
    if (hasFailed)
      return std::nullopt;
    Trial trial(*recipe, options.metric, share);
    hasFailed = failed(runner.run("search", trial, runs, expected));
    runs += measured.insert(trial.key).second;
    if (hasFailed || runner.isInterrupted)
      return std::nullopt;
    if (batches)
      *batches = runner.ledger.find(trial.key)->batches;
    return runner.differenceOf(trial);
  }

  std::optional<SearchResult> describe(const Picks &picks,
                                       const Difference &difference,
                                       Deployment deployment) const {
    Plan plan = planOf(picks);
    deployment.recipe = *recipeFor(module, plan);
    deployment.bitsPerWeight = storage.of(plan, true).mean();
    if (llvm::Error error =
            asCompressedTensors(plan).moveInto(deployment.configuration))
      deployment.whyNoConfiguration = llvm::toString(std::move(error));
    for (auto [layer, option] : llvm::zip_equal(layers, picks))
      for (const auto &[name, member] : layer.members) {
        const Plan &own = layer.options[option].plan;
        Storage::Total total =
            member.of(own, deployment.bitsPerWeight.has_value());
        bool isRounded =
            llvm::any_of(own, [&name = name](const PlannedSite &planned) {
              return layerNameOf(planned) == name;
            });
        deployment.layers.push_back(
            {name, isRounded ? options.choices[option].name : "",
             std::llround(total.elements), total.mean().value_or(0)});
      }
    return SearchResult{"", difference,
                        storage.of(plan, false).mean().value_or(0), runs,
                        std::move(deployment)};
  }

  Runner &runner;
  const StudyResults &results;
  const StudyOptions &options;
  ModuleOp module;
  size_t none;
  Share seen;
  std::vector<Plan> plans;
  Storage storage;
  std::vector<Layer> layers;
  std::vector<Picks> path;
  llvm::StringSet<> measured;
  int64_t runs = 0, expected = 0;
  bool hasFailed = false;
};

} // namespace

FailureOr<std::optional<SearchResult>>
searchLayers(Runner &runner, const StudyResults &results) {
  return LayerSearch(runner, results).run();
}

} // namespace rp
