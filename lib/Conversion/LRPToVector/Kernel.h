// Chooses the kind of CPU kernel for a twin, and emits its steps and tasks.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_KERNEL_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_KERNEL_H

#include "Blocking.h"
#include "CpuBackend.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace rp {

class Kernel;
class Stages;

struct Task : Worker {
  Task(Kernel &kernel, func::FuncOp function);

  /// Allocates `count` elements until the task ends: on the thread's stack up
  /// to a small total, and then on the heap.
  Buffer allocate(Type element, const Extent &count);
  /// Ends the task's code.
  void finish();

  /// The task's share of `items`: its first, and the one after its last.
  std::pair<Num, Num> shareOf(Num items) const {
    return {items * number / count, items * (number + 1) / count};
  }

  /// Which task this is, and of how many.
  Num number, count;

private:
  Block &entry;
  memref::AllocOp heap;
  /// The allocations of symbolic size.
  SmallVector<Value> others;
  int64_t stackBytes = 0, heapBytes = 0;
};

/// A kernel whose steps are functions, each of which runs independent tasks.
class Kernel : public TwinKernel {
public:
  /// Emits a number that may depend on symbolic sizes.
  using Count = function_ref<Num(Emitter &)>;

  Kernel(CpuBackend &backend, const Work &work)
      : TwinKernel(work), backend(backend) {}

  /// Emits the kind of kernel that suits the work, or reports an op that no
  /// kernel can run.
  LogicalResult emit();
  void call(Emitter &b, ValueRange arguments) override;

  /// Adds a step of `tasks` tasks. With `repeats`, it runs that many times, and
  /// its argument counts them.
  void addStep(Count tasks, function_ref<void(Task &)> body,
               Count repeats = nullptr);
  /// Adds a step whose tasks share `count` items of work.
  void addShares(const Extent &count, const Extent &operations,
                 function_ref<void(Task &, const Index &)> body);
  /// Adds a step that calls `body` with each vector of `count` positions. No
  /// vector crosses a multiple of `run`.
  void addVectors(const Extent &count, const Extent &run, int64_t lanes,
                  const Extent &operations, LoopBody body);

  void addLoop(ValueRange tensors, LoopBody body, int64_t run) override;
  bool streams(unsigned result) const override;

  /// The lanes of a loop's vectors.
  int64_t lanes() const;
  /// How many tasks are worth starting for this many simple operations.
  int64_t tasksFor(int64_t operations) const;
  Num tasksFor(Emitter &b, const Extent &operations) const;

  /// A number from a shape.
  Extent extent(int64_t number) const {
    return Extent::of(backend.sizes.getStandIns(), number);
  }
  Extent operations() const {
    return countOperations(backend.sizes.getStandIns());
  }

  CpuBackend &backend;
  SmallVector<func::FuncOp> steps;
  /// If set, the steps that are added run only when this is true.
  Count condition;

private:
  /// How many of the kernel's widest elements fill a register.
  int64_t lanesInRegister() const;
  /// Whether a contraction is summed within the kernel's loop.
  bool hasDirectSums() const;

  /// Adds a step that calls `body` with each number below `count`. A task takes
  /// several consecutive ones.
  void shareItems(Count count, const Extent &operations,
                  function_ref<void(Task &, Num)> body);
  /// `addLoop` for tensors that read large transposes. Returns false, and adds
  /// nothing, for other tensors.
  bool addTransposingLoop(ValueRange tensors, LoopBody body, int64_t run);
  void addStagedLoop(const Stages &stages, const Extent &count,
                     const Extent &run, LoopBody body);
};

// The kinds of kernel.
void emitRowKernel(Kernel &kernel, int64_t rows);
void emitContractionKernel(Kernel &kernel, Operation *contraction);
/// Returns false, and emits nothing, unless this is a dot of integer codes.
bool emitCodeKernel(Kernel &kernel, Operation *contraction);
void emitScatterKernel(Kernel &kernel, ScatterOp op);
void emitSelectAndScatterKernel(Kernel &kernel, SelectAndScatterOp op);
void emitScanKernel(Kernel &kernel, ReduceWindowOp op);
void emitSortKernel(Kernel &kernel, Operation *sortOrTopK);
void emitTopKernel(Kernel &kernel, TopKOp op);
/// Whether the op is a `top_k` for which one scan is faster than a sort.
bool isScannedTopK(Operation *op);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_KERNEL_H
