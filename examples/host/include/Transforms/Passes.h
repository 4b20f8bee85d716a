// The host's own passes, in a header whose path rp has too.

#ifndef HOST_TRANSFORMS_PASSES_H
#define HOST_TRANSFORMS_PASSES_H

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace host {

inline void addCleanup(mlir::OpPassManager &passes) {
  passes.addPass(mlir::createCanonicalizerPass());
  passes.addPass(mlir::createCSEPass());
}

} // namespace host

#endif // HOST_TRANSFORMS_PASSES_H
