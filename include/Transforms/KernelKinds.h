// What fusion and code generation must agree on: how each op will be run.

#ifndef RP_TRANSFORMS_KERNELKINDS_H
#define RP_TRANSFORMS_KERNELKINDS_H

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Order.h"

namespace rp {

/// Returns the update if `op` is the outer reshape of
/// `reshape(update(reshape(x)))` and has the type of `x`; else null. The three
/// ops are one kernel, which can work in the buffer of `x`.
Operation *getReshapedUpdate(Operation *op);

/// Whether the op's kernel is something other than a loop over its results.
/// Such an op can only be the root of a fusion.
inline bool needsOwnKernel(Operation *op) {
  return isUpdate(op) || isScan(op) || getReshapedUpdate(op) ||
         isa<SortOp, TopKOp, SelectAndScatterOp>(op);
}

/// Whether the op is an iota, a size or a splat constant, and so reads no
/// tensor.
inline bool isSource(Operation *op) {
  auto constant = dyn_cast<ConstantOp>(op);
  return isa<IotaOp, SizeOp>(op) || (constant && constant.getValue().isSplat());
}

/// Whether the op is pointwise and takes only a few instructions.
inline bool isCheap(Operation *op) {
  return op->hasTrait<trait::Cheap>() && isPointwise(op);
}

} // namespace rp

#endif // RP_TRANSFORMS_KERNELKINDS_H
