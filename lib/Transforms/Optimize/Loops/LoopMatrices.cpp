// Prepares the matrix that a loop multiplies by a few rows at each step, as an
// RNN or an iterative solver does.

#include "LoopMatrices.h"

#include "Unrolling.h"

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Sizes.h"

using namespace mlir;

namespace rp {
namespace {

/// With more rows, the transposing is a small part of the work.
constexpr int64_t mostRows = 8;
/// The copy costs about as much as it saves in this many steps.
constexpr int64_t stepsToRepay = 16;
constexpr int64_t leastSide = 32;
/// Matrices that do not fit in the cache together gain little, and the copies
/// would double their memory.
constexpr int64_t mostCopiedBytes = 16 << 20;

/// Returns the bytes of the copy, or 0 if it makes none.
int64_t prepare(WhileOp loop, DotGeneralOp dot, unsigned side, int64_t room) {
  Value matrix = dot->getOperand(side);
  DotDimensionsAttr dims = dot.getDotDimensionNumbers();
  if (rankOf(matrix) != 2 || summedDimsOf(dot, side).size() != 1 ||
      !dims.getLhsBatchingDimensions().empty() ||
      std::ranges::min(shapeOf(matrix)) < leastSide ||
      totalBytes(typeOf(matrix)) > room)
    return 0;
  int64_t summed = summedDimsOf(dot, side)[0];
  if (countOf(dot) > mostRows * shapeOf(matrix)[1 - summed])
    return 0;

  SmallVector<Operation *> steps;
  bool isAlongSum = summed == 1, isRounded = false;
  for (; loop->isAncestor(matrix.getParentBlock()->getParentOp());
       matrix = steps.back()->getOperand(0)) {
    Operation *op = matrix.getDefiningOp();
    if (auto transpose = dyn_cast_if_present<TransposeOp>(op))
      isAlongSum ^= transpose.getPermutation()[0] == 1;
    else if (isa_and_present<RoundingOpInterface>(op) &&
             op->getNumOperands() == 1 && isMemoryEffectFree(op))
      isRounded = true;
    else
      return 0;
    steps.push_back(op);
  }
  if (!isAlongSum && !isRounded)
    return 0;

  TensorBuilder b(loop);
  for (Operation *op : llvm::reverse(steps)) {
    Operation *copy = b.clone(*op);
    copy->setOperand(0, matrix);
    matrix = copy->getResult(0);
  }
  if (summed == 1)
    matrix = b.make<TransposeOp>(matrix, Dims{1, 0});
  ContractionPrecision precision = ContractionPrecision::of(dot);
  dot->setOperand(side, b.make<CopyOp>(matrix));
  Dims both[] = {Dims(summedDimsOf(dot, 0)), Dims(summedDimsOf(dot, 1))};
  both[side] = {0};
  dot.setDotDimensionNumbersAttr(
      DotDimensionsAttr::get(b.getContext(), {}, {}, both[0], both[1]));
  ContractionPlan::choose(dot, precision).writeTo(dot);
  return totalBytes(typeOf(matrix));
}

} // namespace

void prepareLoopMatrices(ModuleOp module) {
  Sizes sizes(module);
  int64_t room = mostCopiedBytes;
  module.walk([&](WhileOp loop) {
    if (countSteps(loop).value_or(stepsToRepay) < stepsToRepay ||
        isInScalarRegion(loop))
      return;
    // Until a dot is planned, its arithmetic may depend on the ops before it.
    for (DotGeneralOp dot : loop.getBody().getOps<DotGeneralOp>())
      if (getPlan(dot) && dot->getNumOperands() == 2 && isStatic(dot) &&
          !sizes.isUsedBy(dot) && isFloat(elementOf(dot.getLhs())) &&
          ContractionPrecision::of(dot).isPlain())
        for (unsigned side : {0, 1})
          room -= prepare(loop, dot, side, room);
  });
}

} // namespace rp
