// An NVIDIA GPU and its memory.

#ifndef RP_RUNTIME_CUDA_CUDADEVICE_H
#define RP_RUNTIME_CUDA_CUDADEVICE_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <mutex>

namespace rp {

/// Each `stream` here is a `CUstream`, and null is the legacy stream.
class CudaDevice {
public:
  /// Loads NVIDIA's driver if needed, and attaches to the GPU with this
  /// ordinal.
  llvm::Error attach(int number);

  /// Uninitialized memory on the GPU, which may outlive this object.
  llvm::Expected<std::shared_ptr<char>> allocateBytes(int64_t bytes) const;
  /// Whether `address` is in this GPU's memory, and is aligned for kernels.
  bool canReach(const char *address) const;
  /// Copies between any two places on the host or the GPU, and waits.
  llvm::Error copy(char *to, const char *from, int64_t bytes,
                   void *stream = nullptr) const;

  /// Calls `use` with an arena of at least this size. The arena is then kept
  /// for the next run of any program.
  llvm::Error withArena(int64_t bytes,
                        llvm::function_ref<llvm::Error(char *)> use);

  int ordinal = 0;
  /// The compute capability, such as 90.
  unsigned chip = 0;
  /// The primary `CUcontext`, which frameworks use too.
  void *context = nullptr;

private:
  std::mutex mutex;
  std::shared_ptr<char> arena;
  int64_t arenaBytes = 0;
};

} // namespace rp

#endif // RP_RUNTIME_CUDA_CUDADEVICE_H
