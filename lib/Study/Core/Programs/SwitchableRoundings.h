// A program whose roundings are turned on and off at run time, in any format.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_SWITCHABLEROUNDINGS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_SWITCHABLEROUNDINGS_H

#include "rp/Study/Study.h"

namespace rp {

/// Gives each site of any of the recipes a switch, and the entry a last
/// argument with a byte for each switch: 0 for off, or a recipe's number plus
/// 1. Returns each switch's number by its site's id. The program's own
/// roundings, and sites in regions of single elements, get none.
FailureOr<llvm::StringMap<size_t>> addSwitches(ModuleOp program,
                                               ArrayRef<Recipe> recipes,
                                               const StudyOptions &options);

/// The number of the switch that the op is a part of, if it is.
std::optional<size_t> switchOf(Operation *op);

/// Leaves the program as it is with all switches off.
void removeSwitches(ModuleOp program);

/// Gives the program the accumulator that the study has for every run. A device
/// widens the formats that it lacks, since the study itself picks most of them.
LogicalResult addAccumulators(ModuleOp program, const StudyOptions &options);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_SWITCHABLEROUNDINGS_H
