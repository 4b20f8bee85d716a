// The search for a recipe for each layer.

#ifndef RP_LIB_STUDY_SEARCH_LAYERSEARCH_H
#define RP_LIB_STUDY_SEARCH_LAYERSEARCH_H

#include "../Core/Programs/WeightSizes.h"
#include "../Core/Runner.h"

#include "rp/Study/StudyResults.h"

namespace rp {

/// Reports an error if no mix of the choices is within the budget.
LogicalResult checkBudget(ModuleOp module, const WeightSizes &sizes,
                          const LayerSearch &question);

/// `results` must hold a run of each choice on the whole program. Returns
/// nothing after an interruption.
FailureOr<std::optional<SearchResult>>
searchLayers(Runner &runner, const WeightSizes &sizes,
             const LayerSearch &question, const StudyResults &results);

} // namespace rp

#endif // RP_LIB_STUDY_SEARCH_LAYERSEARCH_H
