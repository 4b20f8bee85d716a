// Expands precision tags and dot algorithms into plain ops.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_EXPANDPRECISION_H
#define RP_LIB_TRANSFORMS_NUMERICS_EXPANDPRECISION_H

#include "rp/Support/LLVM.h"

namespace rp {

/// Builds, before the contraction `op`, the sum over (i, j) of dot(lhs piece i,
/// rhs piece j), smallest first. If given, `finish` returns the value to use in
/// place of each dot.
Value expandPrecision(Operation *op,
                      function_ref<Value(Operation *)> finish = nullptr);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_EXPANDPRECISION_H
