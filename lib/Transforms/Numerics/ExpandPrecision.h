// Tags and algorithms in plain ops.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_EXPANDPRECISION_H
#define RP_LIB_TRANSFORMS_NUMERICS_EXPANDPRECISION_H

#include "rp/Support/LLVM.h"

namespace rp {

/// Builds, before the contraction `op`, the sum over (i, j) of dot(lhs piece i,
/// rhs piece j), smallest first. `finish` may give a value in each dot's place.
Value expandPrecision(Operation *op,
                      function_ref<Value(Operation *)> finish = nullptr);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_EXPANDPRECISION_H
