// The part of an executable that lies on a GPU.

#ifndef RP_LIB_EXECUTION_GPUPROGRAM_H
#define RP_LIB_EXECUTION_GPUPROGRAM_H

#include "HostKernels.h"
#include "Watchdog.h"
#include "rp/Execution/Gpu.h"

namespace rp {

class GpuProgram {
public:
  /// Takes the kernels and the constants that `--lrp-to-gpu` left in `module`,
  /// whose launches and copies become calls of `symbols`. Null after an error.
  static std::unique_ptr<GpuProgram> takeFrom(ModuleOp module,
                                              std::shared_ptr<Gpu> gpu,
                                              const PipelineOptions &options,
                                              Watchdog &watchdog,
                                              Symbols &symbols);
  ~GpuProgram();

  /// Calls `entry` with an address on the GPU for each array, and then for the
  /// arena. Arrays from elsewhere are copied in, or out if they are results.
  llvm::Error run(ArrayRef<ArrayView> inputs, ArrayRef<ArrayView> results,
                  int64_t arenaBytes, void *stream,
                  function_ref<void(char **)> entry);
  void forgetWeights() { weights.clear(); }

  std::shared_ptr<Gpu> gpu;
  /// The inputs whose copies are kept, until they lie at another address.
  BitVector isFrozen;

private:
  GpuProgram(std::shared_ptr<Gpu> gpu, Watchdog &watchdog)
      : gpu(std::move(gpu)), watchdog(watchdog) {}

  llvm::Error load(const std::string &ptx, ArrayRef<StringRef> names);
  llvm::Error uploadConstants(ModuleOp module, Symbols &symbols);
  llvm::Expected<char *> getWeight(size_t number, const ArrayView &given);
  /// Keeps the run's first error. All later work is skipped.
  void note(llvm::Error error);

  // What the entry calls.
  static void push(int64_t word);
  static void launch(int64_t number, int64_t blocks, int64_t threads);
  static void copy(char *to, const char *from, int64_t bytes,
                   int64_t isDownload);

  Watchdog &watchdog;
  void *code = nullptr;
  SmallVector<void *> kernels;
  SmallVector<Array> constants;
  BitVector isUsed;
  DenseMap<size_t, std::pair<char *, Array>> weights;

  /// Of the run that is under way.
  void *stream = nullptr;
  SmallVector<int64_t> words;
  std::string problem;
};

} // namespace rp

#endif // RP_LIB_EXECUTION_GPUPROGRAM_H
