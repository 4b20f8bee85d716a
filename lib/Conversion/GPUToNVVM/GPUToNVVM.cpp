// --rp-gpu-to-nvvm: converts GPU kernels to the LLVM and NVVM dialects.

#include "../Kernels/KernelsToLLVM.h"
#include "rp/Conversion/Passes.h"

#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_GPUTONVVMPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

struct GPUToNVVMPass : impl::GPUToNVVMPassBase<GPUToNVVMPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    createConvertGpuOpsToNVVMOps()->getDependentDialects(registry);
  }

  void runOnOperation() override {
    LowerToLLVMOptions options(&getContext());
    options.useBarePtrCallConv = true;
    LLVMTypeConverter types(&getContext(), options);
    configureGpuToNVVMTypeConverter(types);
    LLVMConversionTarget target(getContext());
    target.addLegalDialect("nvvm");
    target.addIllegalDialect<gpu::GPUDialect>();
    target.addLegalOp<gpu::GPUModuleOp>();
    for (auto kernels : getOperation().getOps<gpu::GPUModuleOp>()) {
      RewritePatternSet patterns(&getContext());
      // These patterns include calls of libdevice, so they get the lowest
      // benefit.
      populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
      if (failed(convertKernels(kernels, types, target, std::move(patterns))))
        return signalPassFailure();
    }
  }
};

} // namespace

} // namespace rp
