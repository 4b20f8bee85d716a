// Writes the plan that a search found as a recipe, or for compressed-tensors.

#ifndef RP_LIB_STUDY_SEARCH_PLANEXPORT_H
#define RP_LIB_STUDY_SEARCH_PLANEXPORT_H

#include "../Core/Programs/SitePlans.h"

namespace rp {

/// If the site is a layer's weight or input, returns that layer's input.
/// Inference runtimes fuse the layers that share an input, such as the
/// projections for queries, keys and values.
Value layerInputOf(const PlannedSite &planned);

/// Returns a recipe that gives exactly this plan. Its rules name layers where
/// that is unambiguous, and single sites elsewhere.
FailureOr<Recipe> recipeFor(ModuleOp module, const SitePlan &plan);

/// Returns the plan as the JSON of a compressed-tensors `quantization_config`,
/// or an error that says why no configuration would give the same model.
llvm::Expected<std::string> asCompressedTensors(const SitePlan &plan);

} // namespace rp

#endif // RP_LIB_STUDY_SEARCH_PLANEXPORT_H
