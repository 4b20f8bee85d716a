// Upstream's passes from a GPU's kernels to NVVM.

#include "rp/Pipelines/Pipelines.h"

#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "rp/Support/LLVM.h"

using namespace mlir;

namespace rp {

void addLoweringToNVVM(OpPassManager &passes) {
  passes.addPass(createSCFToControlFlowPass());
  // The next pass would make calls of libdevice of these.
  passes.addPass(createConvertMathToLLVMPass());
  ConvertGpuOpsToNVVMOpsOptions options;
  options.useBarePtrCallConv = true;
  options.allowedDialects = {"arith", "cf", "func", "memref", "ub", "vector"};
  passes.addPass(createConvertGpuOpsToNVVMOps(options));
  passes.addPass(createReconcileUnrealizedCastsPass());
}

} // namespace rp
