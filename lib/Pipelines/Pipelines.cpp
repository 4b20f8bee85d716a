// The order of the passes, and their registration.

#include "rp/Pipelines/Pipelines.h"

#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/SCFToOpenMP/SCFToOpenMP.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/OpenMP/OpenMPDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "rp/Conversion/Passes.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Pipelines/Options.h"
#include "rp/Transforms/Passes.h"

using namespace mlir;

namespace rp {
namespace {

struct CommandLineOptions : PassPipelineOptions<CommandLineOptions> {
  Option<std::string> cpu{*this, "cpu",
                          llvm::cl::desc(OptionInfo::helpOf("cpu"))};
  Option<uint64_t> seed{*this, "seed",
                        llvm::cl::desc(OptionInfo::helpOf("seed"))};
  Option<bool> optimize{*this, "optimize",
                        llvm::cl::desc(OptionInfo::helpOf("optimize")),
                        llvm::cl::init(Settings().optimize)};
};

void addLoweringToBuffers(OpPassManager &passes, const PipelineOptions &options,
                          bool isForCpu) {
  addInliningAndNumerics(passes, options);
  if (isForCpu && options.optimize)
    passes.addPass(createOutlineLayersPass());
  addPlanningPasses(passes, /*kernelsTakeScales=*/options.optimize);
  if (options.optimize) {
    passes.addPass(createSimplifyPass());
    passes.addPass(createFusePass(
        isForCpu ? FusePassOptions()
                 : FusePassOptions{.fusesSleef = false, .lanes = 1 << 16}));
  } else {
    passes.addPass(createSplitSumsPass());
  }
  passes.addPass(createRPToLRPPass());
  passes.addPass(createAssignBuffersPass());
}

} // namespace

void addInliningAndNumerics(OpPassManager &passes,
                            const PipelineOptions &options) {
  passes.addPass(createInlinePass());
  addNumericsPasses(passes, options.seed);
}

void addLoweringToGPU(OpPassManager &passes, const PipelineOptions &options,
                      unsigned chip) {
  addLoweringToBuffers(passes, options, /*isForCpu=*/false);
  passes.addPass(createLRPToGPUPass({chip, options.cpu, options.optimize}));
}

void addLoweringToVector(OpPassManager &passes,
                         const PipelineOptions &options) {
  addLoweringToBuffers(passes, options, /*isForCpu=*/true);
  passes.addPass(createLRPToVectorPass({options.cpu, options.optimize}));
}

void addLoweringToLLVM(OpPassManager &passes, const PipelineOptions &options,
                       Threading threading) {
  bool usesOpenMP = threading == Threading::OpenMP;
  passes.addPass(createMathToSleefPass({options.cpu}));
  passes.addPass(usesOpenMP ? createConvertSCFToOpenMPPass()
                            : createSCFToRuntimePass());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createVectorToLLVMPass({usesOpenMP}));
  passes.addPass(createReconcileUnrealizedCastsPass());
}

void addLoweringToNVVM(OpPassManager &passes) {
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createGPUToNVVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<RPDialect, lrp::LRPDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, LLVM::LLVMDialect,
                  math::MathDialect, memref::MemRefDialect, omp::OpenMPDialect,
                  scf::SCFDialect, vector::VectorDialect>();
  func::registerInlinerExtension(registry);
  registerBufferizableOpInterfaceExternalModels(registry);
}

void registerPasses() {
  registerTransformPasses();
  registerConversionPasses();
  PassPipelineRegistration<CommandLineOptions>(
      "rp-to-llvm-pipeline", "Lower rp all the way to the LLVM dialect",
      [](OpPassManager &passes, const CommandLineOptions &given) {
        PipelineOptions options{given.cpu, given.seed, given.optimize};
        addLoweringToVector(passes, options);
        addLoweringToLLVM(passes, options);
      });
}

} // namespace rp
