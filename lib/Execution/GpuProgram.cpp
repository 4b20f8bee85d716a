// Puts a compiled program's kernels, constants and arrays on a GPU.

#include "GpuProgram.h"

#include "CodeGen.h"
#include "Ptx.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/RPOps.h"

using namespace mlir;

namespace rp {
namespace {

/// Replaces launches and copies with calls to the runtime. Returns the kernels'
/// names, in the order of the numbers by which those calls name them.
SmallVector<StringRef> replaceGpuOps(ModuleOp module) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Type word = b.getI64Type();
  for (auto [name, words] : {std::pair{gpuPushFunctionName, 1},
                             {gpuLaunchFunctionName, 3},
                             {gpuCopyFunctionName, 4}})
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
        call(gpuPushFunctionName, operand);
      int64_t number =
          numbers.try_emplace(launch.getKernelName(), numbers.size())
              .first->second;
      call(gpuLaunchFunctionName,
           {integer(number), launch.getGridSizeX(), launch.getBlockSizeX()});
      op->erase();
    } else if (auto copy = dyn_cast<gpu::MemcpyOp>(op)) {
      call(gpuCopyFunctionName, {copy.getDst(), copy.getSrc(),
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
      failed(report(module.getContext(), self->kernels.load(*ptx, names))) ||
      failed(
          report(module.getContext(), self->uploadConstants(module, symbols))))
    return nullptr;
  symbols.emplace_back(gpuPushFunctionName,
                       reinterpret_cast<const void *>(&CudaModule::push));
  symbols.emplace_back(gpuLaunchFunctionName,
                       reinterpret_cast<const void *>(&CudaModule::launch));
  symbols.emplace_back(gpuCopyFunctionName,
                       reinterpret_cast<const void *>(&CudaModule::copy));
  return self;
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

llvm::Expected<char *>
GpuProgram::getWeight(size_t number, const ArrayView &given, void *stream) {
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
                            void *stream, function_ref<void(char **)> entry) {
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
      if (llvm::Error error =
              getWeight(number, array, stream).moveInto(buffers.back()))
        return error;
      continue;
    }
    arenaBytes =
        static_cast<int64_t>(llvm::alignTo(arenaBytes, bufferAlignment));
    copies.emplace_back(number, arenaBytes);
    arenaBytes += array.bytes();
  }

  return gpu->withArena(arenaBytes, [&](char *arena) -> llvm::Error {
    auto copyIn = [&](size_t number) {
      CudaModule::copy(buffers[number], arrays[number].data,
                       arrays[number].bytes(), /*isDownload=*/false);
    };
    for (auto [number, offset] : copies)
      buffers[number] = arena + offset;
    buffers.push_back(arena);
    if (llvm::Error error = kernels.run(stream, [&] {
          for (size_t number : llvm::make_first_range(copies))
            if (number < inputs.size())
              copyIn(number);
          entry(buffers.data());
        }))
      return error;
    for (size_t number : llvm::make_first_range(copies))
      if (number >= inputs.size())
        if (llvm::Error error = gpu->copy(arrays[number].data, buffers[number],
                                          arrays[number].bytes(), stream))
          return error;
    return llvm::Error::success();
  });
}

} // namespace rp
