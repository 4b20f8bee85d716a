// A small compiler for f(x) = round(x * x) + x, applied twice. It builds the
// product and the rounding in rp, the sum in linalg and the loop in scf, lowers
// them together, and runs the result on four numbers.

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/OpenMP/OpenMPToLLVMIRTranslation.h"
#include "rp/Dialect/RP/RPOps.h"
#include "rp/Pipelines/Pipelines.h"

using namespace mlir;

namespace {

OwningOpRef<ModuleOp> build(MLIRContext *context) {
  context->loadDialect<rp::RPDialect, func::FuncDialect, linalg::LinalgDialect,
                       scf::SCFDialect>();
  ImplicitLocOpBuilder b(UnknownLoc::get(context), context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  Type type = RankedTensorType::get({4}, b.getF32Type());
  b.setInsertionPointToEnd(module->getBody());
  auto function =
      func::FuncOp::create(b, "twice", b.getFunctionType(type, type));
  b.setInsertionPointToEnd(function.addEntryBlock());
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  auto loop = scf::ForOp::create(b, index(0), index(2), index(1),
                                 function.getArguments());
  func::ReturnOp::create(b, loop.getResults());

  b.setInsertionPointToEnd(loop.getBody());
  Value x = loop.getRegionIterArg(0);
  Value square = rp::RoundOp::create(
      b, rp::MultiplyOp::create(b, x, x),
      llvm::cantFail(rp::Format::parse("f8E4M3FN+saturate")));
  scf::YieldOp::create(
      b, linalg::AddOp::create(b, ValueRange{square, x}, x).getResults());
  return module;
}

LogicalResult lower(ModuleOp module) {
  PassManager passes(module.getContext());
  if (failed(parsePassPipeline(
          "rp-simplify, rp-fuse,"
          "one-shot-bufferize{bufferize-function-boundaries "
          "function-boundary-type-conversion=identity-layout-map},"
          "lrp-to-vector,"
          "buffer-deallocation-pipeline, convert-bufferization-to-memref,"
          "convert-linalg-to-loops",
          passes)))
    return failure();
  rp::addLoweringToLLVM(passes, {});
  return passes.run(module);
}

} // namespace

int main() {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerOpenMPDialectTranslation(registry);
  rp::registerDialects(registry);
  registerAllPasses();
  rp::registerPasses();
  MLIRContext context(registry);

  OwningOpRef<ModuleOp> module = build(&context);
  if (failed(lower(*module)))
    return 1;
  auto engine = ExecutionEngine::create(*module);
  // A memref is passed as a bare pointer, and the caller frees the result.
  std::array<float, 4> values{0.25F, 3, 5, 100};
  float *input = values.data(), *result = nullptr;
  std::array slots{static_cast<void *>(&input), static_cast<void *>(&result)};
  if (failed(rp::report(&context, engine
                                      ? (*engine)->invokePacked("twice", slots)
                                      : engine.takeError())))
    return 1;
  for (float value : ArrayRef(result, values.size()))
    llvm::outs() << llvm::format("%g\n", value);
  std::free(result);
}
