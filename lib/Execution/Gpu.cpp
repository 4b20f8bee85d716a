// An NVIDIA GPU and its memory.

#include "rp/Execution/Gpu.h"

#include "CudaDriver.h"
#include "rp/Conversion/HostCalls.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;

namespace rp {
namespace {

constexpr unsigned oldestChip = 70;

llvm::Error describeGpu(Gpu &gpu) {
  const CudaDriver &cuda = CudaDriver::get();
  int count = 0, device = 0, major = 0, minor = 0;
  if (llvm::Error error = cuda.check(cuda.cuDeviceGetCount(&count), "start"))
    return error;
  if (gpu.ordinal >= count)
    return llvm::createStringError(llvm::formatv(
        "there is no device 'cuda:{0}'; the number of GPUs is {1}", gpu.ordinal,
        count));
  int result = cuda.cuDeviceGet(&device, gpu.ordinal);
  for (auto [value, attribute] :
       {std::pair{&major, CudaDriver::capabilityMajor},
        {&minor, CudaDriver::capabilityMinor}})
    result =
        result ? result : cuda.cuDeviceGetAttribute(value, attribute, device);
  gpu.chip = 10 * major + minor;
  if (result == 0 && gpu.chip < oldestChip)
    return llvm::createStringError(llvm::formatv(
        "this GPU has compute capability {0}.{1}, but rp needs 7.0", major,
        minor));
  return cuda.check(
      result ? result : cuda.cuDevicePrimaryCtxRetain(&gpu.context, device),
      "start");
}

llvm::Expected<Array> filled(const Gpu &gpu, llvm::Expected<Array> room,
                             const ArrayView &from, void *stream) {
  if (room)
    if (llvm::Error error =
            gpu.copy(room->data, from.data, from.bytes(), stream))
      return error;
  return room;
}

} // namespace

llvm::Expected<std::shared_ptr<Gpu>> Gpu::open(StringRef device) {
  if (device == "cpu")
    return nullptr;
  uint16_t ordinal = 0;
  if (StringRef number = device;
      device != "cuda" &&
      (!number.consume_front("cuda:") || number.getAsInteger(10, ordinal)))
    return llvm::createStringError(
        "unknown device '" + device +
        "' to run on; those are cpu, cuda and cuda:N. A GPU's arithmetic is "
        "chosen by --precision-model");
  if (llvm::Error error = CudaDriver::load())
    return error;

  static std::mutex opening;
  static std::map<int, std::weak_ptr<Gpu>> opened;
  std::scoped_lock turn(opening);
  std::shared_ptr<Gpu> gpu = opened[ordinal].lock();
  if (gpu)
    return gpu;
  gpu = std::make_shared<Gpu>();
  gpu->ordinal = ordinal;
  if (llvm::Error error = describeGpu(*gpu))
    return error;
  opened[ordinal] = gpu;
  return gpu;
}

llvm::Expected<std::shared_ptr<char>> Gpu::allocateBytes(int64_t bytes) const {
  const CudaDriver &cuda = CudaDriver::get();
  ScopedContext scope(context);
  char *data = nullptr;
  int result = cuda.cuMemAlloc(&data, std::max<int64_t>(bytes, 1));
  if (size_t free = 0, total = 0; result == CudaDriver::outOfMemory &&
                                  cuda.cuMemGetInfo(&free, &total) == 0)
    return llvm::createStringError(
        llvm::formatv("{0:N} bytes of the GPU's memory are needed, but {1:N} "
                      "of its {2:N} are free",
                      bytes, free, total));
  if (llvm::Error error =
          cuda.check(result, "allocate " + Twine(bytes) + " bytes"))
    return error;
  return std::shared_ptr<char>(data, [owner = context](char *address) {
    ScopedContext freeing(owner);
    CudaDriver::get().cuMemFree(address);
  });
}

llvm::Expected<Array> Gpu::allocate(RankedTensorType type) const {
  llvm::Expected<std::shared_ptr<char>> storage =
      allocateBytes(totalBytes(type));
  if (!storage)
    return storage.takeError();
  return Array::adopt(type, std::move(*storage));
}

bool Gpu::holds(const ArrayView &array) const {
  ScopedContext scope(context);
  int memory = 0, owner = -1;
  std::array attributes{CudaDriver::pointerMemoryType,
                        CudaDriver::pointerOrdinal};
  std::array<void *, 2> answers{&memory, &owner};
  return CudaDriver::get().cuPointerGetAttributes(
             2, attributes.data(), answers.data(), array.data) == 0 &&
         memory == CudaDriver::deviceMemory && owner == ordinal &&
         llvm::isAddrAligned(llvm::Align(gpuAlignment), array.data);
}

llvm::Expected<Array> Gpu::upload(const ArrayView &array, void *stream) const {
  return filled(*this, allocate(array.type), array, stream);
}

llvm::Expected<Array> Gpu::download(const ArrayView &array,
                                    void *stream) const {
  return filled(*this, Array::allocate(array.type), array, stream);
}

llvm::Error Gpu::copy(char *to, const char *from, int64_t bytes,
                      void *stream) const {
  const CudaDriver &cuda = CudaDriver::get();
  ScopedContext scope(context);
  int result = bytes > 0 ? cuda.cuMemcpyAsync(to, from, bytes, stream) : 0;
  return cuda.check(result ? result : cuda.cuStreamSynchronize(stream),
                    "finish its work");
}

llvm::Error Gpu::withArena(int64_t bytes,
                           function_ref<llvm::Error(char *)> use) {
  // A run that meets another takes an arena of its own, and the larger is kept.
  std::unique_lock turn(mutex);
  std::shared_ptr<char> own = std::move(arena);
  int64_t size = std::exchange(arenaBytes, 0);
  turn.unlock();
  if (!own || size < bytes) {
    own.reset();
    size = bytes;
    if (llvm::Error error = allocateBytes(size).moveInto(own))
      return error;
  }
  llvm::Error error = use(own.get());
  turn.lock();
  if (size >= arenaBytes) {
    arena = std::move(own);
    arenaBytes = size;
  }
  return error;
}

} // namespace rp
