// The layers of a search, what each can be given, and the best order of
// upgrades.

#ifndef RP_LIB_STUDY_SEARCH_LAYEROPTIONS_H
#define RP_LIB_STUDY_SEARCH_LAYEROPTIONS_H

#include "../Core/Programs/SitePlans.h"

#include <map>

namespace rp {

/// The option chosen for each layer.
using Picks = std::vector<size_t>;

/// If the program has no layer names, each op counts as a layer.
std::string layerNameOf(const PlannedSite &planned);

struct LayerOptions {
  struct Option {
    SitePlan plan;
    /// The harm is the error that the option adds. The harm of several layers
    /// is roughly the sum of their harms.
    double cost = 0, harm = 0;
  };
  struct Layer {
    std::string name;
    /// One option for each choice, and a last one for no rounding.
    std::vector<Option> options;
    BitCounter bits;
    /// The model's layers that share this choice.
    llvm::MapVector<std::string, BitCounter, std::map<std::string, unsigned>>
        members;
  };
  struct Upgrade {
    size_t layer, from, to;
  };

  /// `plans` has one for each choice, and must outlive the result.
  explicit LayerOptions(ArrayRef<SitePlan> plans);

  /// The fewest bits in every layer.
  Picks cheapest() const;
  /// From there to no rounding at all, by the harm removed per bit.
  std::vector<Upgrade> upgrades() const;

  /// Sums the options' costs or harms.
  double total(const Picks &picks, double Option::*field) const;
  SitePlan planOf(const Picks &picks) const;

  std::vector<Layer> layers;
  /// Covers the sites of all choices.
  BitCounter bits;
};

} // namespace rp

#endif // RP_LIB_STUDY_SEARCH_LAYEROPTIONS_H
