// Which contractions the packed kernel runs.

#include "rp/Transforms/KernelKinds.h"

#include "rp/Dialect/RP/Precision.h"

using namespace mlir;

namespace rp {

bool isPackedContraction(Operation *op) {
  if (!isContraction(op))
    return false;
  PrecisionPlan plan = PrecisionPlan::of(op);

  // A stochastic sum needs each result's position, which a tile does not know.
  return !isSmallContraction(op) && countOf(op->getResult(0)) > 0 &&
         !isComplex(plan.sumType) &&
         !(plan.accumulator && plan.accumulator->isStochastic());
}

} // namespace rp
