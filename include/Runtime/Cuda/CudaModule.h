// A program's kernels on a GPU, and the calls that launch them.

#ifndef RP_RUNTIME_CUDA_CUDAMODULE_H
#define RP_RUNTIME_CUDA_CUDAMODULE_H

#include "rp/Runtime/Cpu/Watchdog.h"
#include "rp/Runtime/Cuda/CudaDevice.h"
#include "llvm/ADT/ArrayRef.h"

namespace rp {

class CudaModule {
public:
  CudaModule(const CudaDevice &device, Watchdog &watchdog)
      : device(device), watchdog(watchdog) {}
  CudaModule(const CudaModule &) = delete;
  ~CudaModule();

  /// Generated code launches a kernel by its index in `names`.
  llvm::Error load(const std::string &ptx,
                   llvm::ArrayRef<llvm::StringRef> names);

  /// Calls `program`, which may call the three functions below, and waits for
  /// the GPU to finish. After the first error, all later work is skipped.
  llvm::Error run(void *onStream, llvm::function_ref<void()> program);

  /// Implement `rp_gpu_push`, `rp_gpu_launch` and `rp_gpu_copy`.
  static void push(int64_t argument);
  static void launch(int64_t number, int64_t blocks, int64_t threads);
  static void copy(char *to, const char *from, int64_t bytes,
                   int64_t isDownload);

private:
  void keepFirstError(llvm::Error error);

  const CudaDevice &device;
  Watchdog &watchdog;
  void *code = nullptr;
  llvm::SmallVector<void *> kernels;

  /// The state of the current run.
  void *stream = nullptr;
  llvm::SmallVector<int64_t> arguments;
  std::string firstError;
};

} // namespace rp

#endif // RP_RUNTIME_CUDA_CUDAMODULE_H
