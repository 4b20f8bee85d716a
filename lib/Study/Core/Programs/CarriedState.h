// Which results give the carried arguments their next values.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_CARRIEDSTATE_H
#define RP_LIB_STUDY_CORE_PROGRAMS_CARRIEDSTATE_H

#include "UpdatedArguments.h"

namespace rp {

/// The result for each of these arguments. What has a name in a dict or an
/// object is matched by that name, and the rest by their order. Reports an
/// argument that has no result.
FailureOr<std::vector<int64_t>> matchCarried(func::FuncOp function,
                                             ArrayRef<int> arguments,
                                             const Updates &updates);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_CARRIEDSTATE_H
