// --lrp-to-gpu: kernels for a GPU, and the copies for what stays on the host.

#include "../Kernels/FunctionLowering.h"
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
                                b.getI64IntegerAttr(bufferAlignment)));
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

class GpuBackend : public Backend {
public:
  GpuBackend(Backend &host, gpu::GPUModuleOp kernels, unsigned chip,
             bool tilesUnits)
      : host(host), library(kernels), chip(chip), tilesUnits(tilesUnits) {}

  std::unique_ptr<TwinKernel> emitKernel(const Work &work) override {
    FailureOr<Operation *> root = work.findRoot();
    if (failed(root))
      return nullptr;
    auto kernel = std::make_unique<GpuKernel>(library, work, chip);
    if (succeeded(kernel->emit(*root, tilesUnits)))
      return kernel;
    std::unique_ptr<TwinKernel> hosted = host.emitKernel(work);
    hostKernels.insert(hosted.get());
    return hosted;
  }

  /// A host kernel works on copies of the GPU's buffers.
  void call(Emitter &b, TwinKernel &kernel, ValueRange arguments) override {
    if (!hostKernels.contains(&kernel))
      return kernel.call(b, arguments);
    size_t count = kernel.buffers.size() + (kernel.workspaceWords > 0),
           inputs = kernel.work.getNumArguments();
    ArrayRef<unsigned> slots = kernel.slots;
    useCopies(
        b, arguments.take_front(count),
        [&](size_t number) {
          return llvm::is_contained(slots.take_front(inputs), number);
        },
        [&](size_t number) {
          return llvm::is_contained(slots.drop_front(inputs), number);
        },
        [&](ValueRange copies) {
          SmallVector<Value> all(arguments);
          llvm::copy(copies, all.begin());
          kernel.call(b, all);
        });
  }

  func::FuncOp getCombiner(lrp::AllReduceOp op) override {
    return host.getCombiner(op);
  }
  Library &getHostLibrary() override { return host.getHostLibrary(); }
  bool isGpu() const override { return true; }

  void useOnHost(Emitter &b, ValueRange buffers, size_t inputs,
                 function_ref<void(ValueRange)> use) override {
    useCopies(
        b, buffers, [&](size_t number) { return number < inputs; },
        [&](size_t number) { return number >= inputs; }, use);
  }

private:
  Backend &host;
  DenseSet<TwinKernel *> hostKernels;
  Library library;
  unsigned chip;
  bool tilesUnits;
};

struct LRPToGPUPass : impl::LRPToGPUPassBase<LRPToGPUPass> {
  using LRPToGPUPassBase::LRPToGPUPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Target> target = Target::get(cpu);
    if (failed(report(&getContext(), target.takeError())))
      return signalPassFailure();
    std::unique_ptr<Backend> host =
        createCpuBackend(module, std::move(*target), optimize);
    OpBuilder b(&getContext());
    auto kernels =
        gpu::GPUModuleOp::create(b, module.getLoc(), "kernels", ArrayAttr());
    host->getHostLibrary().insert(kernels);
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    b.getUnitAttr());
    GpuBackend backend(*host, kernels, chip, optimize);
    if (failed(lowerFunctions(module, backend)))
      signalPassFailure();
  }
};

} // namespace

} // namespace rp
