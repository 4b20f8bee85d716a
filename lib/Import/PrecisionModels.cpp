// What a device makes of precision tags; docs/precision.md has the table.

#include "Common.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

/// XLA makes such a dot a multiplication and a sum, which no matrix unit runs.
bool isMatrixVector(Operation *op) {
  MatrixSizes size = MatrixSizes::of(op);
  return !isa<ConvolutionOp>(op) && std::min(size.rows, size.columns) == 1;
}

bool hasF32Parts(Value operand) {
  auto complex = dyn_cast<ComplexType>(elementOf(operand));
  return (complex ? complex.getElementType() : elementOf(operand)).isF32();
}

} // namespace

void applyPrecisionModel(Operation *op, PrecisionModel model) {
  Builder b(op);
  auto written = op->getAttrOfType<ArrayAttr>(precisionAttrName);
  op->removeAttr(precisionAttrName);
  if (op->getAttr(algorithmAttrName))
    return;
  auto tagged = [&](Precision tag) -> Attribute {
    return PrecisionAttr::get(b.getContext(), tag);
  };
  ArrayAttr tags = written && !written.empty()
                       ? written
                       : b.getArrayAttr({tagged(Precision::DEFAULT),
                                         tagged(Precision::DEFAULT)});
  if (model == PrecisionModel::TPU && !isMatrixVector(op))
    return op->setAttr(precisionAttrName, tags);

  op->setAttr(sourceTagsAttrName, written ? written : b.getArrayAttr({}));
  if (model == PrecisionModel::GPU &&
      llvm::all_of(op->getOperands().take_front(2), hasF32Parts) &&
      !llvm::is_contained(tags, tagged(Precision::HIGHEST)))
    op->setAttr(algorithmAttrName,
                DotAlgorithmAttr::get(b.getContext(), b.getTF32Type(),
                                      b.getTF32Type(), b.getF32Type(), 1, 1, 1,
                                      false));
}

} // namespace rp
