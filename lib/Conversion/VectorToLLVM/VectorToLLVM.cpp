// --rp-vector-to-llvm: converts kernels to the LLVM dialect.

#include "../Kernels/KernelsToLLVM.h"
#include "rp/Conversion/Passes.h"

#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/OpenMPToLLVM/ConvertOpenMPToLLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/OpenMP/OpenMPDialect.h"
#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/LRP/LRPOps.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_VECTORTOLLVMPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

void chooseSchedules(ModuleOp module) {
  SymbolTable functions(module);
  module.walk([&](func::CallOp call) {
    auto loop = call->getParentOfType<omp::WsloopOp>();
    if (loop &&
        functions.lookup(call.getCallee())->hasAttr(dynamicTasksAttrName))
      loop.setScheduleKind(omp::ClauseScheduleKind::Dynamic);
  });
}

struct VectorToLLVMPass : impl::VectorToLLVMPassBase<VectorToLLVMPass> {
  using VectorToLLVMPassBase::VectorToLLVMPassBase;

  void runOnOperation() override {
    // LLVM has no use for the arguments' roles.
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      SmallVector<DictionaryAttr> all;
      function.getAllArgAttrs(all);
      for (DictionaryAttr &attributes : all) {
        NamedAttrList kept(attributes);
        for (StringRef role : lrp::roleAttrNames)
          kept.erase(role);
        attributes = kept.getDictionary(&getContext());
      }
      function.setAllArgAttrs(all);
    }

    LowerToLLVMOptions options(&getContext());
    options.useBarePtrCallConv = true;
    LLVMTypeConverter types(&getContext(), options);
    LLVMConversionTarget target(getContext());
    target.addLegalOp<ModuleOp>();
    RewritePatternSet patterns(&getContext());
    if (convertsOpenMP) {
      chooseSchedules(getOperation());
      configureOpenMPToLLVMConversionLegality(target, types);
      populateOpenMPToLLVMConversionPatterns(types, patterns);
    }
    if (failed(
            convertKernels(getOperation(), types, target, std::move(patterns))))
      return signalPassFailure();

    // Weights that are mapped from a file may have any alignment.
    getOperation().walk([](LLVM::LoadOp load) { load.setAlignment(1); });
    getOperation().walk([](LLVM::masked_gather load) { load.setAlignment(1); });
  }
};

} // namespace
} // namespace rp
