// An NVIDIA GPU and its memory.

#include "rp/Runtime/Cuda/CudaDevice.h"

#include "CudaDriver.h"
#include "rp/Runtime/CallingConvention.h"
#include "llvm/Support/Alignment.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace rp {

constexpr unsigned oldestChip = 70;

Error CudaDevice::attach(int number) {
  if (Error error = CudaDriver::load())
    return error;
  ordinal = number;
  const CudaDriver &cuda = CudaDriver::get();
  int count = 0, device = 0, major = 0, minor = 0;
  if (Error error = cuda.check(cuda.cuDeviceGetCount(&count), "start"))
    return error;
  if (ordinal >= count)
    return createStringError(
        formatv("there is no device 'cuda:{0}'; the number of GPUs is {1}",
                ordinal, count));
  int result = cuda.cuDeviceGet(&device, ordinal);
  for (auto [value, attribute] :
       {std::pair{&major, CudaDriver::capabilityMajor},
        {&minor, CudaDriver::capabilityMinor}})
    result =
        result ? result : cuda.cuDeviceGetAttribute(value, attribute, device);
  chip = 10 * major + minor;
  if (result == 0 && chip < oldestChip)
    return createStringError(
        formatv("this GPU has compute capability {0}.{1}, but rp needs 7.0",
                major, minor));
  return cuda.check(result ? result
                           : cuda.cuDevicePrimaryCtxRetain(&context, device),
                    "start");
}

Expected<std::shared_ptr<char>> CudaDevice::allocateBytes(int64_t bytes) const {
  const CudaDriver &cuda = CudaDriver::get();
  ScopedContext scope(context);
  char *data = nullptr;
  int result = cuda.cuMemAlloc(&data, std::max<int64_t>(bytes, 1));
  if (size_t free = 0, total = 0; result == CudaDriver::outOfMemory &&
                                  cuda.cuMemGetInfo(&free, &total) == 0)
    return createStringError(
        formatv("{0:N} bytes of the GPU's memory are needed, but {1:N} "
                "of its {2:N} are free",
                bytes, free, total));
  if (Error error = cuda.check(result, "allocate " + Twine(bytes) + " bytes"))
    return error;
  return std::shared_ptr<char>(data, [owner = context](char *address) {
    ScopedContext freeing(owner);
    CudaDriver::get().cuMemFree(address);
  });
}

bool CudaDevice::canReach(const char *address) const {
  ScopedContext scope(context);
  int memory = 0, owner = -1;
  std::array attributes{CudaDriver::pointerMemoryType,
                        CudaDriver::pointerOrdinal};
  std::array<void *, 2> answers{&memory, &owner};
  return CudaDriver::get().cuPointerGetAttributes(
             2, attributes.data(), answers.data(), address) == 0 &&
         memory == CudaDriver::deviceMemory && owner == ordinal &&
         isAddrAligned(Align(gpuAlignment), address);
}

Error CudaDevice::copy(char *to, const char *from, int64_t bytes,
                       void *stream) const {
  const CudaDriver &cuda = CudaDriver::get();
  ScopedContext scope(context);
  int result = bytes > 0 ? cuda.cuMemcpyAsync(to, from, bytes, stream) : 0;
  return cuda.check(result ? result : cuda.cuStreamSynchronize(stream),
                    "finish its work");
}

Error CudaDevice::withArena(int64_t bytes, function_ref<Error(char *)> use) {
  // Concurrent runs each get an arena, and the largest one is kept.
  std::unique_lock turn(mutex);
  std::shared_ptr<char> own = std::move(arena);
  int64_t size = std::exchange(arenaBytes, 0);
  turn.unlock();
  if (!own || size < bytes) {
    own.reset();
    size = bytes;
    if (Error error = allocateBytes(size).moveInto(own))
      return error;
  }
  Error error = use(own.get());
  turn.lock();
  if (size >= arenaBytes) {
    arena = std::move(own);
    arenaBytes = size;
  }
  return error;
}

} // namespace rp
