// The searches for a format for each site, and for a recipe for each layer.

#ifndef RP_LIB_STUDY_SEARCH_SITESEARCH_H
#define RP_LIB_STUDY_SEARCH_SITESEARCH_H

#include "../Core/Runner.h"

namespace rp {

/// A format for each site; none leaves the site unrounded.
using Assignment = std::vector<std::optional<Format>>;

/// Finds a cheap assignment within the tolerance, or none. `measure` gives no
/// value once the study must end.
std::optional<Assignment> searchFormats(
    const StudyResults &results,
    function_ref<std::optional<Difference>(const Assignment &)> measure);
double meanBits(ArrayRef<SiteResult> sites, const Assignment &assignment);

/// Picks among `results.options.choices`, which have been run. Nothing if it is
/// interrupted.
FailureOr<std::optional<SearchResult>>
searchLayers(Runner &runner, const StudyResults &results);

} // namespace rp

#endif // RP_LIB_STUDY_SEARCH_SITESEARCH_H
