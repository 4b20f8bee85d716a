// --rp-vector-to-llvm: kernels in the LLVM dialect.

#include "Patterns.h"
#include "rp/Conversion/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/OpenMPToLLVM/ConvertOpenMPToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/OpenMP/OpenMPDialect.h"
#include "rp/Dialect/LRP/LRPOps.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_VECTORTOLLVMPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

struct VectorToLLVMPass : impl::VectorToLLVMPassBase<VectorToLLVMPass> {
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

    SymbolTable functions(getOperation());
    getOperation().walk([&](func::CallOp call) {
      auto loop = call->getParentOfType<omp::WsloopOp>();
      if (loop && functions.lookup(call.getCallee())->hasAttr(dealtAttrName))
        loop.setScheduleKind(omp::ClauseScheduleKind::Dynamic);
    });

    LowerToLLVMOptions options(&getContext());
    options.useBarePtrCallConv = true;
    LLVMTypeConverter types(&getContext(), options);
    LLVMConversionTarget target(getContext());
    target.addLegalOp<ModuleOp>();
    configureOpenMPToLLVMConversionLegality(target, types);
    RewritePatternSet patterns(&getContext());
    populateOpenMPToLLVMConversionPatterns(types, patterns);
    if (failed(
            convertKernels(getOperation(), types, target, std::move(patterns))))
      return signalPassFailure();

    // Weights that are mapped from a file may lie at any address.
    getOperation().walk([](LLVM::LoadOp load) { load.setAlignment(1); });
    getOperation().walk([](LLVM::masked_gather load) { load.setAlignment(1); });
  }
};

} // namespace

LogicalResult convertKernels(Operation *module, const LLVMTypeConverter &types,
                             const ConversionTarget &target,
                             RewritePatternSet patterns) {
  SymbolTableCollection symbols;
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns, &symbols);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns, &symbols);
  populateVectorToLLVMConversionPatterns(types, patterns);
  ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyPartialConversion(module, target, std::move(patterns), config);
}

} // namespace rp
