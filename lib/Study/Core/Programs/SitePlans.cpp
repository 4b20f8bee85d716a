// The format that a recipe gives each site, and the bits that this takes.

#include "SitePlans.h"

using namespace mlir;

namespace rp {

FailureOr<std::vector<SitePlan>> planRecipes(ModuleOp module,
                                             ArrayRef<Recipe> recipes) {
  std::vector<SitePlan> plans;
  for (const Recipe &recipe : recipes) {
    FailureOr<SitePlan> plan = planSites(module, recipe);
    if (failed(plan))
      return failure();
    plans.push_back(std::move(*plan));
  }
  return plans;
}

void BitCounter::cover(ArrayRef<PlannedSite> plan) {
  for (const PlannedSite &planned : plan)
    if (planned.round)
      covered.insert({planned.id, &planned});
}

BitCounter::Total BitCounter::of(ArrayRef<PlannedSite> plan,
                                 bool weightsOnly) const {
  llvm::StringMap<double> narrowed;
  for (const PlannedSite &planned : plan)
    if (planned.round)
      narrowed[planned.id] = bitsPerValue(*planned.round);
  Total total;
  for (auto [id, planned] : covered) {
    if (weightsOnly && !planned->isWeight)
      continue;
    auto count = static_cast<double>(countOf(planned->site.value)),
         own = static_cast<double>(bitsOf(elementOf(planned->site.value)));
    total.bits +=
        count * (narrowed.contains(id) ? std::min(narrowed[id], own) : own);
    total.elements += count;
  }
  return total;
}

} // namespace rp
