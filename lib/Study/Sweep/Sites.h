// Lists a program's sites, and groups them by layer.

#ifndef RP_LIB_STUDY_SWEEP_SITES_H
#define RP_LIB_STUDY_SWEEP_SITES_H

#include "rp/Sites/Recipes.h"
#include "rp/Study/StudyResults.h"

namespace rp {

/// Describes each site. Its measurements are left empty.
std::vector<SiteResult> describeSites(ArrayRef<PlannedSite> sites);

/// Builds the tree of the sites' layers. A layer with no sites of its own and
/// only one child is left out.
std::vector<LayerNode> buildLayerTree(ArrayRef<SiteResult> sites);

} // namespace rp

#endif // RP_LIB_STUDY_SWEEP_SITES_H
