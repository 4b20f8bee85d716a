// The part of CUDA's driver API that rp uses, found at run time.

#ifndef RP_LIB_RUNTIME_CUDA_CUDADRIVER_H
#define RP_LIB_RUNTIME_CUDA_CUDADRIVER_H

#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"

namespace rp {

// A `CUresult`, a `CUdevice` and an enumerator are an `int`. Handles and
// addresses are pointers. F(name, its symbol's suffix, parameters...)
// clang-format off
#define RP_CUDA_FUNCTIONS(F) \
  F(cuInit, "", unsigned) \
  F(cuGetErrorString, "", int, const char **) \
  F(cuDeviceGetCount, "", int *) \
  F(cuDeviceGet, "", int *, int) \
  F(cuDeviceGetAttribute, "", int *, int, int) \
  F(cuDevicePrimaryCtxRetain, "", void **, int) \
  F(cuCtxPushCurrent, "_v2", void *) \
  F(cuCtxPopCurrent, "_v2", void **) \
  F(cuMemAlloc, "_v2", char **, size_t) \
  F(cuMemFree, "_v2", char *) \
  F(cuMemGetInfo, "_v2", size_t *, size_t *) \
  F(cuMemcpyAsync, "", char *, const char *, size_t, void *) \
  F(cuPointerGetAttributes, "", unsigned, int *, void **, const char *) \
  F(cuModuleLoadDataEx, "", void **, const void *, unsigned, int *, void **) \
  F(cuModuleUnload, "", void *) \
  F(cuModuleGetFunction, "", void **, void *, const char *) \
  F(cuLaunchKernel, "", void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, void *, void **, void **) \
  F(cuStreamSynchronize, "", void *)
// clang-format on

struct CudaDriver {
  static constexpr int outOfMemory = 2, capabilityMajor = 75,
                       capabilityMinor = 76, pointerMemoryType = 2,
                       pointerOrdinal = 9, deviceMemory = 2, errorLog = 5,
                       errorLogSize = 6;

  /// Loads and initializes the driver on the first call. `get` must not be used
  /// until this has succeeded.
  static llvm::Error load();
  static const CudaDriver &get();

  /// An error that says that the GPU failed to do `what`, unless `result` is
  /// success.
  llvm::Error check(int result, const llvm::Twine &what) const;

#define RP_FIELD(name, suffix, ...) int (*name)(__VA_ARGS__) = nullptr;
  RP_CUDA_FUNCTIONS(RP_FIELD)
#undef RP_FIELD
};

/// Makes a context current on this thread while in scope.
class ScopedContext {
public:
  explicit ScopedContext(void *context)
      : isPushed(CudaDriver::get().cuCtxPushCurrent(context) == 0) {}
  ScopedContext(const ScopedContext &) = delete;
  ~ScopedContext() {
    if (void *popped = nullptr; isPushed)
      CudaDriver::get().cuCtxPopCurrent(&popped);
  }

private:
  bool isPushed;
};

} // namespace rp

#endif // RP_LIB_RUNTIME_CUDA_CUDADRIVER_H
