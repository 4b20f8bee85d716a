// What precision tags mean on each device; see docs/reference/precision.md.

#include "Common.h"

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Accumulators.h"

using namespace mlir;

namespace rp {
namespace {

/// XLA lowers a matrix-vector dot to a multiplication and a sum, so it does not
/// run on a matrix unit.
bool isMatrixVector(Operation *op) {
  MatrixSizes size = MatrixSizes::of(op);
  return !isa<ConvolutionOp>(op) && std::min(size.rows, size.columns) == 1;
}

bool hasF32Parts(Value operand) {
  auto complex = dyn_cast<ComplexType>(elementOf(operand));
  return (complex ? complex.getElementType() : elementOf(operand)).isF32();
}

/// XLA and PyTorch also run outer products and depthwise convolutions without
/// tensor cores.
bool usesTensorCores(Operation *op) {
  MatrixSizes size = MatrixSizes::of(op);
  return isa<ConvolutionOp>(op) ? size.batches == 1 || size.columns > 1
                                : !isMatrixVector(op) && size.depth > 1;
}

TensorCore coreOf(PrecisionModel model, bool isFast = false,
                  bool keepsF32 = false) {
  return {.device = precisionModelNames[static_cast<int>(model)].str(),
          .isFast = isFast,
          .keepsF32 = keepsF32,
          .widens = true};
}

} // namespace

void applyPrecisionModel(Operation *op, PrecisionModel model) {
  Builder b(op);
  auto written = op->getAttrOfType<ArrayAttr>(precisionAttrName);
  op->removeAttr(precisionAttrName);
  bool isDevice = model > PrecisionModel::GPU;
  if (auto algorithm = op->getAttrOfType<DotAlgorithmAttr>(algorithmAttrName)) {
    if (isDevice && sumsFloats(op)) {
      op->setAttr(sourceTagsAttrName, b.getArrayAttr({}));
      accumulateIn(op,
                   coreOf(model, algorithm.getAllowImpreciseAccumulation()));
    }
    return;
  }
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
  bool keepsF32 = llvm::is_contained(tags, tagged(Precision::HIGHEST)) ||
                  (isDevice && hasMark(op, mark::noTF32));
  if (isDevice && !usesTensorCores(op))
    return;
  if (isDevice && sumsFloats(op))
    return accumulateIn(
        op, coreOf(model, llvm::count(tags, tagged(Precision::DEFAULT)) == 2,
                   keepsF32));
  Format tf32 = formatOfType(b.getTF32Type());
  bool hasTF32 = isDevice ? coreOf(model).unitFor(tf32, tf32).has_value()
                          : model == PrecisionModel::GPU;
  if (hasTF32 && !keepsF32 &&
      llvm::all_of(op->getOperands().take_front(2), hasF32Parts))
    op->setAttr(algorithmAttrName,
                DotAlgorithmAttr::get(b.getContext(), b.getTF32Type(),
                                      b.getTF32Type(), b.getF32Type(), 1, 1, 1,
                                      false));
}

void reapplyPrecisionModel(Operation *op, PrecisionModel model) {
  auto written = op->getAttrOfType<ArrayAttr>(sourceTagsAttrName);
  if (model == PrecisionModel::CPU || !written ||
      op->getAttr(accumulateAttrName) || op->getAttr(algorithmAttrName))
    return;
  op->removeAttr(sourceTagsAttrName);
  if (!written.empty())
    op->setAttr(precisionAttrName, written);
  applyPrecisionModel(op, model);
}

} // namespace rp
