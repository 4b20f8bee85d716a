// Chooses the kind of GPU kernel for a twin, and emits its launches.

#ifndef RP_LIB_CONVERSION_LRPTOGPU_GPUKERNEL_H
#define RP_LIB_CONVERSION_LRPTOGPU_GPUKERNEL_H

#include "../Kernels/TwinKernel.h"

namespace rp {

constexpr int64_t threadsPerBlock = 256, threadsPerWarp = 32;
/// The shared memory that a block can use on every GPU.
constexpr int64_t mostSharedBytes = 48 << 10;
/// Fewer blocks than this leave a large GPU partly idle.
constexpr int64_t enoughBlocks = 128;
/// A thread loads this many adjacent f32 with one instruction.
constexpr int64_t threadLanes = 4;

class GpuKernel;

struct Thread : Worker {
  Thread(GpuKernel &kernel, Block &entry, int64_t blocks);

  /// Allocates shared memory for the block.
  Value share(int64_t bytes);
  /// A view of `count` elements of `shared`, from byte `offset` on.
  Buffer viewOf(Value shared, int64_t offset, Type element, int64_t count);
  /// A barrier, which all threads of the block must reach.
  void synchronize();
  /// Returns `value` from the thread whose number is this one's XOR `mask`. The
  /// whole warp must execute it.
  Num exchange(Num value, int64_t mask);
  /// Distributes the numbers below `count` among the block's threads.
  void forEach(int64_t count, function_ref<void(const Index &)> body);

  /// The block's index, and the thread's index within the block.
  Index block, number;
  Operation *function;
};

/// A kernel whose steps are `gpu.func`s.
class GpuKernel : public TwinKernel {
public:
  /// `library` belongs to the `gpu.module`, and `chip` is a compute capability.
  GpuKernel(Library &library, const Work &work, unsigned chip)
      : TwinKernel(work), library(library), chip(chip) {}

  /// Emits the kind of kernel that suits the work. Fails without a diagnostic
  /// if only the host can do that work.
  LogicalResult emit(Operation *root, bool tilesUnits);
  void call(Emitter &b, ValueRange arguments) override;

  /// Adds a step of `blocks` blocks; with `arguments`, one such step for each.
  void addStep(int64_t blocks, function_ref<void(Thread &)> body,
               ArrayRef<int64_t> arguments = {});
  /// Like `addStep`, with a thread for each number below `count`.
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

/// Returns `threadLanes` if it divides `run`, and else 1.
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
