// The functions of the driver's API. With RP_CUDA_TRACE set to a folder, each
// module is kept there, and `calls` lists the allocations, copies and launches.

#include "Emulator.h"

#include <fstream>
#include <functional>
#include <mutex>

using namespace emulator;

namespace {

/// The compute capability of each device.
constexpr std::array<unsigned, 6> chips{90, 80, 89, 100, 70, 61};
constexpr size_t totalBytes = 4ULL << 30;
constexpr int outOfMemory = 2, unknownError = 999;

std::mutex mutex;
thread_local std::string lastError;
thread_local std::vector<const unsigned *> contexts;
/// Each allocation's device.
std::map<uint64_t, int, std::greater<>> owners;
std::map<const Function *, const Module *> modules;

std::ofstream openTrace(const std::string &name, std::ios::openmode mode) {
  const char *folder = std::getenv("RP_CUDA_TRACE");
  return folder ? std::ofstream(folder + ("/" + name), mode) : std::ofstream();
}

void trace(const char *call, uint64_t amount, void *stream = nullptr) {
  openTrace("calls", std::ios::app)
      << call << ' ' << amount << ' ' << reinterpret_cast<uintptr_t>(stream)
      << '\n';
}

int inContext(const std::function<void()> &work) {
  std::scoped_lock turn(mutex);
  try {
    if (contexts.empty())
      throw Fault("no context is current");
    work();
    return 0;
  } catch (const std::exception &error) {
    lastError = error.what();
    return unknownError;
  }
}

bool isOnGpu(uint64_t address) {
  return (address & ~offsetMask) == globalSpace;
}

char *reachAny(uint64_t address, size_t bytes) {
  return isOnGpu(address) ? reachGlobal(address, bytes)
                          : std::bit_cast<char *>(address);
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned) { return 0; }

int cuGetErrorString(int, const char **text) {
  *text = lastError.c_str();
  return 0;
}

int cuDeviceGetCount(int *count) {
  *count = chips.size();
  return 0;
}

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = static_cast<int>(attribute == 75 ? chips[device] / 10
                                            : chips[device] % 10);
  return attribute == 75 || attribute == 76 ? 0 : unknownError;
}

int cuDevicePrimaryCtxRetain(const unsigned **context, int device) {
  *context = &chips[device];
  return 0;
}

int cuCtxPushCurrent_v2(const unsigned *context) {
  contexts.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(const unsigned **context) {
  return inContext([&] {
    *context = contexts.back();
    contexts.pop_back();
  });
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
  return inContext([&] {
    *total = totalBytes;
    *free = totalBytes - allocatedBytes();
  });
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  bool fits = true;
  int result = inContext([&] {
    fits = bytes <= totalBytes - allocatedBytes();
    if (!fits)
      return;
    *address = allocate(bytes);
    owners[*address] = static_cast<int>(contexts.back() - chips.data());
    trace("allocate", bytes);
  });
  return fits ? result : outOfMemory;
}

int cuMemFree_v2(uint64_t address) {
  return inContext([&] {
    size_t before = allocatedBytes();
    release(address);
    owners.erase(address);
    trace("free", before - allocatedBytes());
  });
}

int cuMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, void *stream) {
  return inContext([&] {
    std::memmove(reachAny(to, bytes), reachAny(from, bytes), bytes);
    trace(!isOnGpu(from) ? "upload"
          : isOnGpu(to)  ? "copy"
                         : "download",
          bytes, stream);
  });
}

int cuPointerGetAttributes(unsigned count, const int *attributes, int **answers,
                           uint64_t address) {
  return inContext([&] {
    auto owner = owners.lower_bound(address);
    bool isKnown = isOnGpu(address) && owner != owners.end();
    for (unsigned i = 0; i < count; ++i)
      *answers[i] = !isKnown             ? 0
                    : attributes[i] == 9 ? owner->second
                    : attributes[i] == 2 ? 2
                                         : -1;
  });
}

int cuModuleLoadDataEx(Module **module, const char *ptx, unsigned, int *,
                       void **) {
  return inContext([&] {
    openTrace(std::to_string(std::hash<std::string_view>()(ptx)) + ".ptx",
              std::ios::trunc)
        << ptx;
    *module = new Module(ptx);
  });
}

int cuModuleUnload(Module *module) {
  return inContext([&] { delete module; });
}

int cuModuleGetFunction(const Function **kernel, const Module *module,
                        const char *name) {
  return inContext([&] {
    *kernel = &module->functions.at(name);
    modules[*kernel] = module;
  });
}

int cuLaunchKernel(const Function *kernel, unsigned blocks, unsigned, unsigned,
                   unsigned threads, unsigned, unsigned, unsigned, void *stream,
                   void **arguments, void **) {
  return inContext([&] {
    trace("launch", blocks, stream);
    launch(*modules.at(kernel), *kernel, *contexts.back(), blocks, threads,
           arguments);
  });
}

int cuStreamSynchronize(void *) {
  return inContext([] {});
}
}
// NOLINTEND(readability-identifier-naming)
