// The order of the passes, and their registration.

#ifndef RP_PIPELINES_PIPELINES_H
#define RP_PIPELINES_PIPELINES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace rp {

struct PipelineOptions {
  /// The CPU to generate code for; by default the host.
  std::string cpu;
  /// The seed of stochastic roundings that have none of their own.
  uint64_t seed = 0;
  /// Without this, nothing is simplified or fused: each op is its own kernel,
  /// which LLVM does not optimize.
  bool optimize = true;
  /// Whether whoever runs the passes verifies the IR after each.
  bool verifyEach = false;
};

/// What `--round`, `--round-at` and `--accumulate` say.
struct RoundingOptions {
  std::optional<std::string> format, sites, accumulate;
};

/// Writes those roundings into the program.
mlir::LogicalResult applyRoundings(mlir::ModuleOp module,
                                   const RoundingOptions &options);

/// From `rp` to kernels in scf, vector, arith and math.
void addLoweringToVector(mlir::OpPassManager &passes,
                         const PipelineOptions &options);
/// From those kernels to the LLVM and OpenMP dialects.
void addLoweringToLLVM(mlir::OpPassManager &passes,
                       const PipelineOptions &options);

/// Adds `rp`, `lrp` and the upstream dialects that they are lowered through.
void registerDialects(mlir::DialectRegistry &registry);
/// Registers rp's passes and `--rp-to-llvm-pipeline`.
void registerPasses();

} // namespace rp

#endif // RP_PIPELINES_PIPELINES_H
