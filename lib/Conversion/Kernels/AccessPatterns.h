// Finds the memory access pattern of the loads that a tensor is computed from.

#ifndef RP_LIB_CONVERSION_KERNELS_ACCESSPATTERNS_H
#define RP_LIB_CONVERSION_KERNELS_ACCESSPATTERNS_H

#include "rp/Support/LLVM.h"

#include "mlir/IR/Value.h"

namespace rp {

/// Follows pointwise ops and reshapes back from `tensor`, and returns the first
/// other tensors, which are read at the same positions as `tensor`.
SmallVector<Value> sourcesOf(Value tensor);
/// How many consecutive elements of `tensor` are read with constant strides.
int64_t runLengthOf(Value tensor);
/// The stride within `tensor` that steps through memory contiguously, or 0.
int64_t contiguousStrideOf(Value tensor);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_ACCESSPATTERNS_H
