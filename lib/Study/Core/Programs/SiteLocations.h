// A site's name and line in the user's code.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_SITELOCATIONS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_SITELOCATIONS_H

#include "rp/Study/Study.h"
#include "rp/Transforms/Recipes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// The framework's outermost name for the site, or nothing.
std::string nameOf(const Site &site);

/// `file:line` of the innermost place in the user's source, or else in the
/// program's text. A constant is placed where it is first used.
std::string sourceOf(const Site &site);

/// The layer that a site counts toward. For an argument or a constant, that is
/// the one that first uses it.
std::string homeOf(const PlannedSite &planned);

/// The tree of the sites' layers, without the nodes that only lead to one
/// other.
std::vector<LayerNode> treeOf(ArrayRef<SiteResult> sites);

/// The program's mask constants, and the arguments that hold a mask.
std::vector<MaskResult> describeMasks(func::FuncOp function,
                                      ArrayRef<ArrayView> inputs);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_SITELOCATIONS_H
