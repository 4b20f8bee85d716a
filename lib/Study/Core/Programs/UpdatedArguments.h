// Finds the results that are updated values of arguments, as in a training
// step.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_UPDATEDARGUMENTS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_UPDATEDARGUMENTS_H

#include "rp/Support/LLVM.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// For each result, the arguments of the same type from which it arises by
/// scaling, or by adding a computed value.
using UpdatedArguments = std::vector<SmallVector<int64_t, 2>>;
UpdatedArguments findUpdatedArguments(func::FuncOp function);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_UPDATEDARGUMENTS_H
