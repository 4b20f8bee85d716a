// --lrp-to-vector: kernels for the CPU.

#include "../Kernels/FunctionLowering.h"
#include "CpuBackend.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "rp/Conversion/Passes.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_LRPTOVECTORPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

struct LRPToVectorPass : impl::LRPToVectorPassBase<LRPToVectorPass> {
  using LRPToVectorPassBase::LRPToVectorPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Target> target = Target::get(cpu);
    if (failed(report(&getContext(), target.takeError())))
      return signalPassFailure();
    CpuBackend backend(module, std::move(*target), optimize);
    if (failed(lowerFunctions(module, backend)))
      signalPassFailure();
  }
};

} // namespace
} // namespace rp
