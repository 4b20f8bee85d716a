// Matches each carried argument with the result that gives its next value.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_CARRIEDSTATE_H
#define RP_LIB_STUDY_CORE_PROGRAMS_CARRIEDSTATE_H

#include "UpdatedArguments.h"

namespace rp {

/// Returns the position of the result for each of `arguments`. Entries of a
/// dict or an object are matched by name, and other arguments by their order.
/// Fails if an argument has no result.
FailureOr<std::vector<int64_t>> matchCarried(func::FuncOp function,
                                             ArrayRef<int> arguments,
                                             const UpdatedArguments &updates);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_CARRIEDSTATE_H
