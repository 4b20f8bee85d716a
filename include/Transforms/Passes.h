#ifndef RP_TRANSFORMS_PASSES_H
#define RP_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rp {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Transforms/Passes.h.inc"

/// Inlines every call and drops the private functions. Fails on recursion.
mlir::LogicalResult inlineCalls(mlir::ModuleOp module);

/// What `--rp-seed-roundings` does, to the stochastic ops that `isChosen`.
void seedRoundings(mlir::ModuleOp module, uint64_t seed,
                   llvm::function_ref<bool(mlir::Operation *)> isChosen);

/// Copies each splat constant into every nested block that uses it.
void sinkConstants(mlir::ModuleOp module);

} // namespace rp

#endif // RP_TRANSFORMS_PASSES_H
