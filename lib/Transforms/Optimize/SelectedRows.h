// Multiplies only the rows that a select keeps, as in a mixture of experts.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_SELECTEDROWS_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_SELECTEDROWS_H

#include "mlir/IR/BuiltinOps.h"

namespace rp {

/// Where a select keeps some rows of a value that comes from a dot, gathers
/// those rows before the dot, and scatters them after it. If there are none,
/// the dot does not run. Their number is a symbolic size, so the module must
/// have `rp.takes_sizes`. `splitSums` must have run, since the shapes change.
/// Returns whether unused ops are left.
bool computeSelectedRows(mlir::ModuleOp module);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_SELECTEDROWS_H
