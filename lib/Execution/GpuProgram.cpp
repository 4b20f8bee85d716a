// The part of an executable that lies on a GPU.

#include "GpuProgram.h"

#include "CodeGen.h"
#include "CudaDriver.h"
#include "Ptx.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {
namespace {

constexpr StringLiteral pushName = "rp_gpu_push", launchName = "rp_gpu_launch",
                        copyName = "rp_gpu_copy";

thread_local GpuProgram *runningOnGpu = nullptr;

/// Gives the names of the kernels, in the order of the numbers that launch
/// them.
SmallVector<StringRef> replaceGpuOps(ModuleOp module) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Type word = b.getI64Type();
  for (auto [name, words] :
       {std::pair{pushName, 1}, {launchName, 3}, {copyName, 4}})
    func::FuncOp::create(b, name,
                         b.getFunctionType(SmallVector<Type>(words, word), {}))
        .setPrivate();
  auto integer = [&](int64_t value) {
    return arith::ConstantIntOp::create(b, value, 64);
  };
  auto call = [&](StringRef name, ValueRange operands) {
    auto words = llvm::map_to_vector(operands, [&](Value operand) -> Value {
      if (isa<MemRefType>(operand.getType()))
        operand = memref::ExtractAlignedPointerAsIndexOp::create(b, operand);
      return operand.getType() == word
                 ? operand
                 : arith::IndexCastOp::create(b, word, operand);
    });
    func::CallOp::create(b, name, TypeRange(), words);
  };

  llvm::MapVector<StringRef, int64_t> numbers;
  module.lookupSymbol(entryName)->walk([&](Operation *op) {
    b.setInsertionPoint(op);
    if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op)) {
      for (Value operand : launch.getKernelOperands())
        call(pushName, operand);
      int64_t number =
          numbers.try_emplace(launch.getKernelName(), numbers.size())
              .first->second;
      call(launchName,
           {integer(number), launch.getGridSizeX(), launch.getBlockSizeX()});
      op->erase();
    } else if (auto copy = dyn_cast<gpu::MemcpyOp>(op)) {
      call(copyName, {copy.getDst(), copy.getSrc(),
                      integer(totalBytes(copy.getSrc().getType())),
                      integer(isa_and_present<memref::AllocOp>(
                          copy.getDst().getDefiningOp()))});
      op->erase();
    }
  });
  return llvm::to_vector(numbers.keys());
}

} // namespace

std::unique_ptr<GpuProgram> GpuProgram::takeFrom(ModuleOp module,
                                                 std::shared_ptr<Gpu> gpu,
                                                 const PipelineOptions &options,
                                                 Watchdog &watchdog,
                                                 Symbols &symbols) {
  std::unique_ptr<GpuProgram> self(new GpuProgram(std::move(gpu), watchdog));
  for (Value argument :
       module.lookupSymbol<func::FuncOp>(entryName).getArguments())
    self->isUsed.push_back(!argument.use_empty());
  SmallVector<StringRef> names = replaceGpuOps(module);
  FailureOr<std::string> ptx = extractPtx(module, self->gpu->chip, options);
  if (failed(ptx) ||
      failed(report(module.getContext(), self->load(*ptx, names))) ||
      failed(
          report(module.getContext(), self->uploadConstants(module, symbols))))
    return nullptr;
  symbols.emplace_back(pushName, reinterpret_cast<const void *>(&push));
  symbols.emplace_back(launchName, reinterpret_cast<const void *>(&launch));
  symbols.emplace_back(copyName, reinterpret_cast<const void *>(&copy));
  return self;
}

GpuProgram::~GpuProgram() {
  ScopedContext scope(gpu->context);
  if (code)
    CudaDriver::get().cuModuleUnload(code);
}

llvm::Error GpuProgram::load(const std::string &ptx,
                             ArrayRef<StringRef> names) {
  if (names.empty())
    return llvm::Error::success();
  const CudaDriver &cuda = CudaDriver::get();
  ScopedContext scope(gpu->context);
  std::array<char, 4096> log{};
  std::array options{CudaDriver::errorLog, CudaDriver::errorLogSize};
  std::array<void *, 2> values{log.data(),
                               std::bit_cast<void *>(log.size() - 1)};
  int result = cuda.cuModuleLoadDataEx(&code, ptx.c_str(), 2, options.data(),
                                       values.data());
  for (StringRef name : names)
    result = result ? result
                    : cuda.cuModuleGetFunction(&kernels.emplace_back(), code,
                                               name.str().c_str());
  return cuda.check(result,
                    "load its kernels" +
                        (log[0] ? " (" + std::string(log.data()) + ")" : ""));
}

llvm::Error GpuProgram::uploadConstants(ModuleOp module, Symbols &symbols) {
  for (auto global : module.getOps<memref::GlobalOp>()) {
    if (!global->removeAttr(onGpuAttrName))
      continue;
    auto values = cast<DenseElementsAttr>(global.getInitialValueAttr());
    ArrayRef<char> bytes = values.getRawData();
    SmallVector<char> repeated;
    if (values.isSplat()) {
      for (int64_t i = 0; i < values.size(); ++i)
        llvm::append_range(repeated, bytes);
      bytes = repeated;
    }
    if (llvm::Error error = gpu->upload({tensorLike(values.getType()),
                                         const_cast<char *>(bytes.data())})
                                .moveInto(constants.emplace_back()))
      return error;
    symbols.emplace_back(global.getName(), constants.back().data);
    global.removeInitialValueAttr();
    global.setPublic();
  }
  return llvm::Error::success();
}

llvm::Expected<char *> GpuProgram::getWeight(size_t number,
                                             const ArrayView &given) {
  auto &[source, kept] = weights[number];
  if (!kept.data || source != given.data) {
    kept = {};
    source = given.data;
    if (llvm::Error error = gpu->upload(given, stream).moveInto(kept))
      return error;
  }
  return kept.data;
}

llvm::Error GpuProgram::run(ArrayRef<ArrayView> inputs,
                            ArrayRef<ArrayView> results, int64_t arenaBytes,
                            void *callersStream,
                            function_ref<void(char **)> entry) {
  ScopedContext scope(gpu->context);
  stream = callersStream;
  auto arrays = llvm::to_vector(llvm::concat<const ArrayView>(inputs, results));
  SmallVector<char *> buffers;
  // The number of each array that has a copy in the arena, and that copy's
  // offset.
  SmallVector<std::pair<size_t, int64_t>> copies;
  for (auto [number, array] : llvm::enumerate(arrays)) {
    buffers.push_back(array.data);
    if (!isUsed[number] || array.bytes() == 0 || gpu->holds(array))
      continue;
    if (number < isFrozen.size() && isFrozen[number]) {
      if (llvm::Error error = getWeight(number, array).moveInto(buffers.back()))
        return error;
      continue;
    }
    arenaBytes =
        static_cast<int64_t>(llvm::alignTo(arenaBytes, lrp::bufferAlignment));
    copies.emplace_back(number, arenaBytes);
    arenaBytes += array.bytes();
  }

  return gpu->withArena(arenaBytes, [&](char *arena) {
    llvm::SaveAndRestore running(runningOnGpu, this);
    problem.clear();
    for (auto [number, offset] : copies) {
      buffers[number] = arena + offset;
      if (number < inputs.size())
        copy(buffers[number], arrays[number].data, arrays[number].bytes(),
             /*isDownload=*/false);
    }
    buffers.push_back(arena);
    entry(buffers.data());
    for (auto [number, offset] : copies)
      if (number >= inputs.size() && problem.empty())
        note(gpu->copy(arrays[number].data, buffers[number],
                       arrays[number].bytes(), stream));
    const CudaDriver &cuda = CudaDriver::get();
    note(cuda.check(cuda.cuStreamSynchronize(stream), "finish its work"));
    return problem.empty() ? llvm::Error::success()
                           : llvm::createStringError(problem);
  });
}

void GpuProgram::note(llvm::Error error) {
  std::string text = llvm::toString(std::move(error));
  if (problem.empty())
    problem = std::move(text);
}

void GpuProgram::push(int64_t word) { runningOnGpu->words.push_back(word); }

void GpuProgram::launch(int64_t number, int64_t blocks, int64_t threads) {
  GpuProgram &self = *runningOnGpu;
  const CudaDriver &cuda = CudaDriver::get();
  auto arguments =
      llvm::to_vector_of<void *>(llvm::make_pointer_range(self.words));
  if (self.problem.empty() && self.watchdog.allowsTask())
    self.note(cuda.check(cuda.cuLaunchKernel(self.kernels[number], blocks, 1, 1,
                                             threads, 1, 1, 0, self.stream,
                                             arguments.data(), nullptr),
                         "launch a kernel"));
  self.words.clear();
}

void GpuProgram::copy(char *to, const char *from, int64_t bytes,
                      int64_t isDownload) {
  GpuProgram &self = *runningOnGpu;
  if (self.problem.empty())
    self.note(self.gpu->copy(to, from, bytes, self.stream));
  // A loop that reads zero ends, and checks of zeros agree.
  if (!self.problem.empty() && isDownload)
    std::fill_n(to, bytes, 0);
}

} // namespace rp
