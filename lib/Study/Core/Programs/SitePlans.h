// The format that a recipe gives each site, and the bits that this takes.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_SITEPLANS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_SITEPLANS_H

#include "rp/Sites/Recipes.h"
#include "rp/Study/Measurements.h"

namespace rp {

using SitePlan = std::vector<PlannedSite>;

FailureOr<std::vector<SitePlan>> planRecipes(ModuleOp module,
                                             ArrayRef<Recipe> recipes);

/// Counts bits over a fixed set of sites, so that plans can be compared. A site
/// that a plan does not round counts at its full width.
class BitCounter {
public:
  void cover(ArrayRef<PlannedSite> plan);

  struct Total {
    std::optional<double> mean() const {
      return elements > 0 ? std::optional(bits / elements) : std::nullopt;
    }
    double bits = 0, elements = 0;
  };
  Total of(ArrayRef<PlannedSite> plan, bool weightsOnly) const;

private:
  llvm::MapVector<StringRef, const PlannedSite *> covered;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_SITEPLANS_H
