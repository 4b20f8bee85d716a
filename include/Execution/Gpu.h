// An NVIDIA GPU and its memory.

#ifndef RP_EXECUTION_GPU_H
#define RP_EXECUTION_GPU_H

#include "rp/Arrays/Array.h"

#include <mutex>

namespace rp {

/// All who open a GPU share one of these. A `stream` is a `CUstream`.
class Gpu {
public:
  /// `device` is `cuda` or `cuda:N`; or `cpu`, which gives null.
  static llvm::Expected<std::shared_ptr<Gpu>> open(StringRef device);

  /// Uninitialized memory on the GPU, which may outlive this object.
  llvm::Expected<Array> allocate(RankedTensorType type) const;
  /// Whether kernels can use the array where it lies.
  bool holds(const ArrayView &array) const;
  /// A copy on the GPU, or on the host, of an array that lies anywhere.
  llvm::Expected<Array> upload(const ArrayView &array,
                               void *stream = nullptr) const;
  llvm::Expected<Array> download(const ArrayView &array,
                                 void *stream = nullptr) const;
  /// Copies between any two places, and waits for that.
  llvm::Error copy(char *to, const char *from, int64_t bytes,
                   void *stream = nullptr) const;

  /// Lends `use` the arena, grown to this size. It is kept for the next run of
  /// any program.
  llvm::Error withArena(int64_t bytes, function_ref<llvm::Error(char *)> use);

  int ordinal = 0;
  /// The compute capability, such as 90.
  unsigned chip = 0;
  /// The primary `CUcontext`, which frameworks use too.
  void *context = nullptr;

private:
  llvm::Expected<std::shared_ptr<char>> allocateBytes(int64_t bytes) const;

  std::mutex mutex;
  std::shared_ptr<char> arena;
  int64_t arenaBytes = 0;
};

} // namespace rp

#endif // RP_EXECUTION_GPU_H
