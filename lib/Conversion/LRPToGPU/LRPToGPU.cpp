// --lrp-to-gpu: kernels for a GPU, and the copies for what stays on the host.

#include "../Kernels/FunctionLowering.h"
#include "../LRPToVector/Kernel.h"
#include "GpuKernel.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "rp/Conversion/Passes.h"

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_LRPTOGPUPASS
#include "rp/Conversion/Passes.h.inc"

namespace {

/// Calls `use` with copies of `buffers` in the host's memory.
void useCopies(Emitter &b, ValueRange buffers,
               function_ref<bool(size_t)> isRead,
               function_ref<bool(size_t)> isWritten,
               function_ref<void(ValueRange)> use) {
  auto copy = [&](Value to, Value from) {
    gpu::MemcpyOp::create(b, Type(), ValueRange(), to, from);
  };
  SmallVector<Value> copies;
  for (auto [number, buffer] : llvm::enumerate(buffers)) {
    copies.push_back(
        memref::AllocOp::create(b, cast<MemRefType>(buffer.getType()),
                                b.getI64IntegerAttr(lrp::bufferAlignment)));
    if (isRead(number))
      copy(copies.back(), buffer);
  }
  use(copies);
  for (auto [number, buffer, own] : llvm::enumerate(buffers, copies)) {
    if (isWritten(number))
      copy(buffer, own);
    release(b, own);
  }
}

/// The CPU's kernel, for buffers on a GPU.
class HostedKernel : public Kernel {
public:
  using Kernel::Kernel;

  void call(Emitter &b, ValueRange arguments) override {
    size_t count = buffers.size() + (workspaceWords > 0),
           inputs = work.getNumArguments();
    useCopies(
        b, arguments.take_front(count),
        [&](size_t number) {
          return llvm::is_contained(ArrayRef(slots).take_front(inputs), number);
        },
        [&](size_t number) {
          return llvm::is_contained(ArrayRef(slots).drop_front(inputs), number);
        },
        [&](ValueRange copies) {
          SmallVector<Value> all(arguments);
          llvm::copy(copies, all.begin());
          Kernel::call(b, all);
        });
  }
};

class GpuBackend : public Backend {
public:
  GpuBackend(Lowering &host, gpu::GPUModuleOp kernels, unsigned chip)
      : host(host), library(kernels), chip(chip) {}

  std::unique_ptr<TwinKernel> emitKernel(const Work &work) override {
    FailureOr<Operation *> root = work.findRoot();
    if (failed(root))
      return nullptr;
    auto kernel = std::make_unique<GpuKernel>(library, work, chip);
    if (succeeded(kernel->emit(*root, host.packsUnits)))
      return kernel;
    auto hosted = std::make_unique<HostedKernel>(host, work);
    return succeeded(hosted->emit()) ? std::move(hosted) : nullptr;
  }

  func::FuncOp getCombiner(lrp::AllReduceOp op) override {
    return host.getCombiner(op);
  }
  Library &getHostLibrary() override { return host; }
  bool isGpu() const override { return true; }

  void useOnHost(Emitter &b, ValueRange buffers, size_t inputs,
                 function_ref<void(ValueRange)> use) override {
    useCopies(
        b, buffers, [&](size_t number) { return number < inputs; },
        [&](size_t number) { return number >= inputs; }, use);
  }

private:
  Lowering &host;
  Library library;
  unsigned chip;
};

struct LRPToGPUPass : impl::LRPToGPUPassBase<LRPToGPUPass> {
  using LRPToGPUPassBase::LRPToGPUPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Target> target = Target::get(cpu);
    if (failed(report(&getContext(), target.takeError())))
      return signalPassFailure();
    Lowering host(module, std::move(*target), optimize);
    OpBuilder b(&getContext());
    auto kernels =
        gpu::GPUModuleOp::create(b, module.getLoc(), "kernels", ArrayAttr());
    host.insert(kernels);
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    b.getUnitAttr());
    GpuBackend backend(host, kernels, chip);
    if (failed(lowerFunctions(module, backend)))
      signalPassFailure();
  }
};

} // namespace

} // namespace rp
