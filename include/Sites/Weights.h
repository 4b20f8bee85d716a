// Which of a program's arguments are weights.

#ifndef RP_SITES_WEIGHTS_H
#define RP_SITES_WEIGHTS_H

#include "rp/Dialect/RP/Marks.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// Whether the value is a function's argument, and a weight.
bool isWeightArgument(Value value);

/// Marks as weights the public functions' arguments that have these numbers, or
/// whose paths start with these names. Reports one that matches nothing.
LogicalResult markWeights(ModuleOp module, ArrayRef<int> numbers,
                          ArrayRef<std::string> names);

} // namespace rp

#endif // RP_SITES_WEIGHTS_H
