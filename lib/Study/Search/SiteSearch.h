// The search for a format for each site.

#ifndef RP_LIB_STUDY_SEARCH_SITESEARCH_H
#define RP_LIB_STUDY_SEARCH_SITESEARCH_H

#include "../Core/Programs/WeightSizes.h"
#include "../Core/Runner.h"

#include "rp/Study/StudyResults.h"

namespace rp {

/// Chooses among the formats of the sweep, whose `results` must be complete.
/// Returns nothing if no format is within the tolerance, or after an
/// interruption.
FailureOr<std::optional<SearchResult>> searchSites(Runner &runner,
                                                   const WeightSizes &sizes,
                                                   const StudyResults &results);

} // namespace rp

#endif // RP_LIB_STUDY_SEARCH_SITESEARCH_H
