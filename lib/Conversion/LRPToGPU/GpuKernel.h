// The launches of one twin's code on a GPU, and the choice of its kind.

#ifndef RP_LIB_CONVERSION_LRPTOGPU_GPUKERNEL_H
#define RP_LIB_CONVERSION_LRPTOGPU_GPUKERNEL_H

#include "../Kernels/TwinKernel.h"

namespace rp {

constexpr int64_t threadsPerBlock = 256, threadsPerWarp = 32;
/// What a block can have on every GPU.
constexpr int64_t mostSharedBytes = 48 << 10;
/// Fewer blocks than this leave a large GPU partly idle.
constexpr int64_t enoughBlocks = 128;
/// A thread loads this many adjacent f32 with one instruction.
constexpr int64_t threadLanes = 4;

class GpuKernel;

struct Thread : Worker {
  Thread(GpuKernel &kernel, Block &entry, int64_t blocks);

  /// Memory that the block's threads share.
  Value share(int64_t bytes);
  /// Elements within that, from a byte on.
  Buffer viewOf(Value shared, int64_t offset, Type element, int64_t count);
  /// Waits for the block's other threads, all of which must come here.
  void synchronize();
  /// The value of the thread whose number differs in the bits of `mask`. The
  /// whole warp must come here.
  Num exchange(Num value, int64_t mask);
  /// Shares out the numbers below `count` among the block's threads.
  void forEach(int64_t count, function_ref<void(const Index &)> body);

  /// Which block this is, and which of its threads.
  Index block, number;
  Operation *function;
};

/// Each step is a `gpu.func`.
class GpuKernel : public TwinKernel {
public:
  /// `library` is that of the `gpu.module`, and `chip` a compute capability.
  GpuKernel(Library &library, const Work &work, unsigned chip)
      : TwinKernel(work), library(library), chip(chip) {}

  /// Emits the kind of kernel that suits the work. It fails, without a word, if
  /// only the host can do that work.
  LogicalResult emit(Operation *root, bool tilesUnits);
  void call(Emitter &b, ValueRange arguments) override;

  /// Adds a step of `blocks` blocks; with `arguments`, one such step for each.
  void addStep(int64_t blocks, function_ref<void(Thread &)> body,
               ArrayRef<int64_t> arguments = {});
  /// The same, with a thread for each number below `count`.
  void addThreads(int64_t count,
                  function_ref<void(Thread &, const Index &)> body,
                  ArrayRef<int64_t> arguments = {});
  void addLoop(ValueRange tensors, LoopBody body, int64_t run) override;

  Library &library;
  unsigned chip;

private:
  struct Launch {
    Operation *function;
    int64_t blocks;
    std::optional<int64_t> argument;
  };

  void emitOwnKernel(Operation *root);

  SmallVector<Launch> launches;
};

/// `threadLanes` if runs of this length allow it, and else 1.
inline int64_t lanesForRun(int64_t run) {
  return run % threadLanes == 0 ? threadLanes : 1;
}

// The kinds of kernel.
void emitRowKernel(GpuKernel &kernel, int64_t rows);
void emitTiledKernel(GpuKernel &kernel, Operation *contraction);
void emitScatterKernel(GpuKernel &kernel, ScatterOp op);
void emitSelectAndScatterKernel(GpuKernel &kernel, SelectAndScatterOp op);
void emitSortKernel(GpuKernel &kernel, Operation *sortOrTopK);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOGPU_GPUKERNEL_H
