// What recipes come to in a program: their bits, and a recipe for a given plan.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_SITEPLANS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_SITEPLANS_H

#include "rp/Study/Study.h"
#include "rp/Transforms/Recipes.h"

namespace rp {

using Plan = std::vector<PlannedSite>;

FailureOr<std::vector<Plan>> plansOf(ModuleOp module, ArrayRef<Recipe> recipes);

/// What the layer takes, if the site is its weight or its input. Runtimes fuse
/// the layers that take one value, such as those of queries, keys and values.
Value inputOf(const PlannedSite &planned);

/// Counts storage over the sites that any of some plans rounds, so that a plan
/// pays for those that it leaves alone.
class Storage {
public:
  void cover(ArrayRef<PlannedSite> plan);

  struct Total {
    std::optional<double> mean() const {
      return elements > 0 ? std::optional(bits / elements) : std::nullopt;
    }
    double bits = 0, elements = 0;
  };
  Total of(ArrayRef<PlannedSite> plan, bool weightsAlone) const;

private:
  llvm::MapVector<StringRef, const PlannedSite *> covered;
};

/// A recipe that comes to just this plan: by layers where names allow, and else
/// by sites.
FailureOr<Recipe> recipeFor(ModuleOp module, const Plan &plan);

/// The plan as the `quantization_config` of compressed-tensors, in JSON. The
/// error says why none would give the same model.
llvm::Expected<std::string> asCompressedTensors(const Plan &plan);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_SITEPLANS_H
