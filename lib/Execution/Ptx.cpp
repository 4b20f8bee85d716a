// Compiles GPU kernels to PTX.

#include "Ptx.h"

#include "CodeGen.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

using namespace mlir;

namespace rp {
namespace {

/// The scalarizer leaves only loads and stores as vectors.
constexpr StringLiteral ptxPasses = "function(scalarizer),default<O2>";

std::unique_ptr<llvm::TargetMachine> createPtxMachine(unsigned chip) {
  [[maybe_unused]] static const bool isStarted = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return true;
  }();
  // The driver can compile PTX for any later GPU, unless the PTX uses
  // instructions that only an H100 has.
  StringRef name = chip == 90   ? "sm_90a"
                   : chip > 90  ? "sm_90"
                   : chip == 89 ? "sm_89"
                   : chip >= 80 ? "sm_80"
                                : "sm_70";
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  // Strict fusion gives each add and multiply an explicit rounding mode in PTX,
  // which also keeps the driver from fusing them.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, name, "+ptx84", options, std::nullopt));
}

} // namespace

FailureOr<std::string> extractPtx(ModuleOp module, unsigned chip,
                                  const PipelineOptions &options) {
  DialectRegistry registry;
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  module.getContext()->appendDialectRegistry(registry);

  gpu::GPUModuleOp kernels = *module.getOps<gpu::GPUModuleOp>().begin();
  OwningOpRef<ModuleOp> holder = ModuleOp::create(module.getLoc());
  kernels->moveBefore(holder->getBody(), holder->end());
  PassManager passes(module.getContext());
  passes.enableVerifier(options.verifyEach);
  addLoweringToNVVM(passes);
  if (failed(passes.run(*holder)))
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(
      kernels, context, "rp", /*disableVerification=*/true);
  if (!code)
    return failure();

  std::unique_ptr<llvm::TargetMachine> machine = createPtxMachine(chip);
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  return compileOrRecall(*code, *machine, ptxPasses, options.cache,
                         module.getLoc())
      ->getBuffer()
      .str();
}

} // namespace rp
