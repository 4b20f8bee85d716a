// Which results are new values of which arguments, as in a training step.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_UPDATEDARGUMENTS_H
#define RP_LIB_STUDY_CORE_PROGRAMS_UPDATEDARGUMENTS_H

#include "rp/Support/LLVM.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// For each result, the arguments of its type that it is, times a factor or
/// plus something computed.
using Updates = std::vector<SmallVector<int64_t, 2>>;
Updates findUpdates(func::FuncOp function);

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_UPDATEDARGUMENTS_H
