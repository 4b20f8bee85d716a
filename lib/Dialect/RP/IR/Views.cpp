// The strides at which each view op reads its operand.

#include "rp/Dialect/RP/RPOps.h"

using namespace mlir;

namespace rp {
namespace {

Dims operandStrides(Operation *op) {
  return stridesOf(shapeOf(op->getOperand(0)));
}

} // namespace

Dims ReshapeOp::getViewStrides() { return stridesOf(shapeOf(*this)); }

Dims DynamicSliceOp::getViewStrides() { return operandStrides(*this); }

Dims TransposeOp::getViewStrides() {
  return pick(operandStrides(*this), getPermutation());
}

Dims BroadcastInDimOp::getViewStrides() {
  Dims strides(rankOf(*this), 0);
  for (auto [dim, size, stride] :
       llvm::zip(getBroadcastDimensions(), shapeOf(getOperand()),
                 operandStrides(*this)))
    strides[dim] = size == 1 ? 0 : stride;
  return strides;
}

Dims SliceOp::getViewStrides() {
  Dims strides = operandStrides(*this);
  for (auto [stride, step] : llvm::zip(strides, getStrides()))
    stride *= step;
  return strides;
}

Dims ReverseOp::getViewStrides() {
  Dims strides = operandStrides(*this);
  for (int64_t dim : getDimensions())
    strides[dim] = -strides[dim];
  return strides;
}

} // namespace rp
