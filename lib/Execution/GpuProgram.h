// Puts a compiled program's kernels, constants and arrays on a GPU.

#ifndef RP_LIB_EXECUTION_GPUPROGRAM_H
#define RP_LIB_EXECUTION_GPUPROGRAM_H

#include "CodeGen.h"
#include "rp/Execution/Gpu.h"
#include "rp/Runtime/Cuda/CudaModule.h"

namespace rp {

class GpuProgram {
public:
  /// Takes the kernels and the constants that `--lrp-to-gpu` left in `module`.
  /// Turns its launches and copies into calls of functions that are added to
  /// `symbols`. Returns null after an error.
  static std::unique_ptr<GpuProgram> takeFrom(ModuleOp module,
                                              std::shared_ptr<Gpu> gpu,
                                              const PipelineOptions &options,
                                              Watchdog &watchdog,
                                              Symbols &symbols);

  /// Calls `entry` with a GPU address for each array, and then for the arena.
  /// Inputs that are not on the GPU are copied in, and such results are copied
  /// out.
  llvm::Error run(ArrayRef<ArrayView> inputs, ArrayRef<ArrayView> results,
                  int64_t arenaBytes, void *stream,
                  function_ref<void(char **)> entry);
  void forgetWeights() { weights.clear(); }

  std::shared_ptr<Gpu> gpu;
  /// The inputs whose copies on the GPU are reused while their address stays
  /// the same.
  BitVector isFrozen;

private:
  GpuProgram(std::shared_ptr<Gpu> gpu, Watchdog &watchdog)
      : gpu(std::move(gpu)), kernels(*this->gpu, watchdog) {}

  llvm::Error uploadConstants(ModuleOp module, Symbols &symbols);
  llvm::Expected<char *> getWeight(size_t number, const ArrayView &given,
                                   void *stream);

  CudaModule kernels;
  SmallVector<Array> constants;
  BitVector isUsed;
  DenseMap<size_t, std::pair<char *, Array>> weights;
};

} // namespace rp

#endif // RP_LIB_EXECUTION_GPUPROGRAM_H
