// Finds a site's name, layer and source line in the user's code.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_SITELOCATIONS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_SITELOCATIONS_H

#include "rp/Arrays/Array.h"
#include "rp/Sites/Recipes.h"
#include "rp/Study/Measurements.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// The framework's outermost name for the site, or an empty string.
std::string nameOf(const Site &site);

/// The `file:line` of the innermost frame in the user's code, or else the
/// position in the program's text. A constant gets the position of its first
/// use.
std::string sourceOf(const Site &site);

/// The layer that a site belongs to. An argument or a constant belongs to the
/// layer that first uses it.
std::string owningLayerOf(const PlannedSite &planned);

/// The program's mask constants, and the arguments that hold a mask.
std::vector<MaskResult> describeMasks(func::FuncOp function,
                                      ArrayRef<ArrayView> inputs);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_SITELOCATIONS_H
