// What fusion and code generation must agree on: how each op will be run.

#ifndef RP_TRANSFORMS_KERNELKINDS_H
#define RP_TRANSFORMS_KERNELKINDS_H

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Order.h"

namespace rp {

/// The update, if `op` is the last of `reshape(update(reshape(x)))` and has the
/// type of `x`. The three are one kernel, which can work in the buffer of `x`.
Operation *getReshapedUpdate(Operation *op);

/// The op's kernel is not a loop over its results, so it can only be the root
/// of a fusion.
inline bool needsOwnKernel(Operation *op) {
  return isUpdate(op) || isScan(op) || getReshapedUpdate(op) ||
         isa<SortOp, TopKOp, SelectAndScatterOp>(op);
}

/// The op is pointwise and takes a few instructions.
inline bool isCheap(Operation *op) {
  return op->hasTrait<trait::Cheap>() && isPointwise(op);
}

} // namespace rp

#endif // RP_TRANSFORMS_KERNELKINDS_H
