// Which values of a tensor share a scale.

#include "rp/Sites/ScaleGroups.h"

#include "rp/Sites/Sites.h"

using namespace mlir;

namespace rp {
namespace {

/// The dimensions of a row, for this use of a rounded value. The first is the
/// block axis.
Dims rowFor(OpOperand &use) {
  Operation *user = use.getOwner();
  if (user->hasAttr(switchAttrName) && user->hasOneUse())
    return rowFor(*user->use_begin());
  bool isLhs = use.getOperandNumber() == 0;
  if (auto convolution = dyn_cast<ConvolutionOp>(user)) {
    ConvDimensionsAttr dims = convolution.getDimensionNumbers();
    if (isLhs)
      return {dims.getInput()[1]};
    return joined(dims.getKernel().take_front(),
                  dims.getKernel().drop_front(2));
  }
  if (isContraction(user)) {
    DotDimensionsAttr dims = getDotDimensions(user);
    // Both operands' blocks run along one summed index: the last in `lhs`.
    ArrayRef<int64_t> summed = dims.getLhsContractingDimensions();
    Dims row(isLhs ? summed : dims.getRhsContractingDimensions());
    if (!row.empty()) {
      std::swap(row.front(), row[llvm::max_element(summed) - summed.begin()]);
      return row;
    }
  }
  return {rankOf(use.get()) - 1};
}

} // namespace

Dims groupExtents(const Format &format, OpOperand &use,
                  std::optional<int64_t> axis) {
  ArrayRef<int64_t> shape = shapeOf(use.get());
  if (format.scaling == Scaling::Tensor || shape.empty())
    return Dims(shape);
  Dims row = axis ? Dims{*axis} : rowFor(use);
  Dims extents(shape.size(), 1);
  if (format.scaling == Scaling::Row) {
    for (int64_t dim : row)
      extents[dim] = shape[dim];
    return extents;
  }
  extents[row.front()] = format.scale.along;
  if (Dims others = otherDims(std::ssize(shape), row.front()); !others.empty())
    extents[others.back()] = format.scale.across;
  return extents;
}

} // namespace rp
