// Which of a program's arguments are weights.

#ifndef RP_SITES_WEIGHTS_H
#define RP_SITES_WEIGHTS_H

#include "rp/Dialect/RP/Marks.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// Whether the value is a function's argument, and a weight.
bool isWeightArgument(Value value);

/// Marks arguments of the public functions as weights, if their index is in
/// `numbers` or their path starts with one of `names`. Reports an error for an
/// entry that matches nothing.
LogicalResult markWeights(ModuleOp module, ArrayRef<int> numbers,
                          ArrayRef<std::string> names);

} // namespace rp

#endif // RP_SITES_WEIGHTS_H
