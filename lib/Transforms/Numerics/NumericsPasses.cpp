// The order of the passes that resolve a program's numerics. It is here, and
// not in Pipelines, because --rp-to-linalg runs these passes too.

#include "rp/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace rp {

void addNumericsPasses(mlir::OpPassManager &passes, uint64_t seed) {
  passes.addPass(createTileAttentionPass());
  passes.addPass(createDropOriginsPass());
  passes.addPass(createSeedRoundingsPass({seed}));
  passes.addPass(createAssignUnitsPass());
  passes.addPass(createQuantizePass());
}

void addPlanningPasses(mlir::OpPassManager &passes, bool kernelsTakeScales) {
  passes.addPass(createCheckSizesPass());
  passes.addPass(createExpandBlockFormatsPass(
      {.contractions = !kernelsTakeScales, .givenScales = true}));
  passes.addPass(createPlanContractionsPass());
}

} // namespace rp
