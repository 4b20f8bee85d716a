// The order of the passes, and their registration.

#ifndef RP_PIPELINES_PIPELINES_H
#define RP_PIPELINES_PIPELINES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "rp/Formats/Recipe.h"

namespace rp {

struct PipelineOptions {
  /// The CPU to generate code for; by default the host.
  std::string cpu;
  /// The seed of stochastic roundings that have none of their own.
  uint64_t seed = 0;
  /// Without this, nothing is simplified or fused: each op is its own kernel,
  /// which LLVM does not optimize.
  bool optimize = true;
  /// Whether the pass manager should verify the IR after each pass.
  bool verifyEach = false;
  /// Whether an `Executable` keeps, between calls, the values that depend only
  /// on weights.
  bool frozen = false;
  /// The folder in which machine code is kept between processes, if any.
  std::string cache = {};
  /// Where an `Executable` runs: `cpu`, `cuda` or `cuda:N`.
  std::string device = "cpu";
};

/// The values of the rounding flags. `format` is `--round`, `sites` is
/// `--round-at`, and the other fields are named after their flags.
struct RoundingOptions {
  std::optional<std::string> format = std::nullopt, sites = std::nullopt,
                             accumulate = std::nullopt;
  std::optional<std::string> recipe = std::nullopt, attention = std::nullopt;
  std::vector<int> weightArgnums = {};
  std::vector<std::string> weightArgnames = {};

  /// Parses `format`, `sites`, `recipe` and `attention` into `rules`, and
  /// `accumulate` into `accumulator`.
  llvm::Error parse(Recipe &rules, Recipe::Sum &accumulator) const;
};

/// Inserts the roundings, accumulators and attention kernels that `options`
/// asks for.
mlir::LogicalResult applyRoundings(mlir::ModuleOp module,
                                   const RoundingOptions &options);
/// Prints what `options` would do at each site. This inlines the program's
/// calls.
mlir::LogicalResult listSites(mlir::ModuleOp module,
                              const RoundingOptions &options,
                              llvm::raw_ostream &os);

/// The passes with which both lowerings begin: `--rp-inline`, and then
/// `addNumericsPasses`. Running them a second time changes nothing.
void addInliningAndNumerics(mlir::OpPassManager &passes,
                            const PipelineOptions &options);

/// From `rp` to kernels in scf, vector, arith and math.
void addLoweringToVector(mlir::OpPassManager &passes,
                         const PipelineOptions &options);

/// What runs the parallel loops: LLVM's OpenMP, or the threads of rp's runtime,
/// whose functions the host must then provide.
enum class Threading { OpenMP, Runtime };
/// From those kernels to the LLVM dialect, plus the OpenMP dialect if
/// `threading` asks for it.
void addLoweringToLLVM(mlir::OpPassManager &passes,
                       const PipelineOptions &options,
                       Threading threading = Threading::OpenMP);

/// From `rp` to launches of kernels in a `gpu.module`, for a GPU of this
/// compute capability, such as 90.
void addLoweringToGPU(mlir::OpPassManager &passes,
                      const PipelineOptions &options, unsigned chip);
/// From the kernels in that `gpu.module` to the LLVM and NVVM dialects.
void addLoweringToNVVM(mlir::OpPassManager &passes);

/// Adds `rp`, `lrp` and the upstream dialects that they are lowered through.
void registerDialects(mlir::DialectRegistry &registry);
/// Registers rp's passes and `--rp-to-llvm-pipeline`.
void registerPasses();

} // namespace rp

#endif // RP_PIPELINES_PIPELINES_H
