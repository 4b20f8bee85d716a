// The layers of a search, what each can be given, and the best order of
// upgrades.

#include "LayerOptions.h"

#include "../Core/Programs/SiteLocations.h"
#include "PlanExport.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

/// Activations are not stored, so their bits only break ties.
constexpr double activationWeight = 1e-3;

/// The options' numbers in reverse order, so that no rounding wins a tie.
SmallVector<size_t> numbersOf(ArrayRef<LayerOptions::Option> options) {
  return llvm::to_vector(llvm::reverse(llvm::seq(options.size())));
}

} // namespace

std::string layerNameOf(const PlannedSite &planned) {
  std::string name = owningLayerOf(planned);
  if (name.empty())
    for (StringRef part : llvm::split(planned.id, '#'))
      name += (name.empty() ? "" : "#") +
              (part.ends_with("hs") ? part.drop_back(4) : part).str();
  return name;
}

LayerOptions::LayerOptions(ArrayRef<SitePlan> plans) {
  // Layers that read the same input share one choice, under the name of the
  // first.
  llvm::EquivalenceClasses<size_t> fused;
  llvm::StringMap<size_t> numbers;
  DenseMap<Value, size_t> readers;
  for (const SitePlan &plan : plans) {
    bits.cover(plan);
    for (const PlannedSite &planned : plan) {
      size_t number = numbers.try_emplace(layerNameOf(planned), numbers.size())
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
        layers.push_back({name, std::vector<Option>(plans.size() + 1), {}, {}});
      Layer &layer = layers[entry->second];
      layer.options[choice].plan.push_back(planned);
      layer.bits.cover(planned);
      layer.members[name].cover(planned);
    }
  for (Layer &layer : layers)
    for (Option &option : layer.options)
      option.cost = layer.bits.of(option.plan, true).bits +
                    activationWeight * layer.bits.of(option.plan, false).bits;
}

Picks LayerOptions::cheapest() const {
  Picks picks;
  for (const Layer &layer : layers)
    picks.push_back(
        std::ranges::min(numbersOf(layer.options), {}, [&](size_t option) {
          return std::pair(layer.options[option].cost,
                           layer.options[option].harm);
        }));
  return picks;
}

std::vector<LayerOptions::Upgrade> LayerOptions::upgrades() const {
  std::multimap<double, Upgrade, std::greater<>> gains;
  for (auto [layer, at] : llvm::enumerate(cheapest())) {
    ArrayRef<Option> all = layers[layer].options;
    double last = HUGE_VAL;
    for (size_t from = at; from + 1 != all.size();) {
      auto gainOf = [&](size_t option) {
        double price = all[option].cost - all[from].cost;
        return price > 0 ? (all[from].harm - all[option].harm) / price
                         : -HUGE_VAL;
      };
      size_t to = std::ranges::max(numbersOf(all), {}, gainOf);
      // The upgrades of one layer stay in their order.
      last = std::min(last, gainOf(to));
      gains.emplace(last, Upgrade{layer, std::exchange(from, to), to});
    }
  }
  auto sorted = llvm::make_second_range(gains);
  return {sorted.begin(), sorted.end()};
}

double LayerOptions::total(const Picks &picks, double Option::*field) const {
  double sum = 0;
  for (auto [layer, option] : llvm::zip_equal(layers, picks))
    sum += layer.options[option].*field;
  return sum;
}

SitePlan LayerOptions::planOf(const Picks &picks) const {
  SitePlan plan;
  for (auto [layer, option] : llvm::zip_equal(layers, picks))
    llvm::append_range(plan, layer.options[option].plan);
  return plan;
}

} // namespace rp
