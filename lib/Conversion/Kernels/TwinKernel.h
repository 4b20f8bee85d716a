// The target-independent part of the kernel for one twin.

#ifndef RP_LIB_CONVERSION_KERNELS_TWINKERNEL_H
#define RP_LIB_CONVERSION_KERNELS_TWINKERNEL_H

#include "AccessPatterns.h"
#include "BufferEvaluator.h"

namespace rp {

/// What a kernel computes, and which of a twin's distinct buffers it uses.
struct Work {
  OperandRange results() const { return work.getTerminator()->getOperands(); }
  /// Whether `tensor` is an input that shares the buffer of result `result`.
  bool isInPlace(Value tensor, unsigned result) const;
  /// Estimates the total number of simple operations.
  Extent countOperations(ArrayRef<int64_t> standIns) const;
  int64_t estimateOperations() const { return countOperations({}).asNumber(); }

  /// Returns the op that needs its own kind of kernel, or null if there is
  /// none. Reports an error and fails if the work has an op that no kernel can
  /// run.
  FailureOr<Operation *> findRoot() const;
  bool isEmpty() const;
  /// The packed contraction, if any, whose results the remaining ops read at
  /// the same positions, and so can run as its epilogue.
  Operation *findPackedContraction(bool packsUnits) const;

  /// The twin's tensor form.
  Block &work;
  /// The index in `buffers` of each argument of `work`, and then of each
  /// result.
  SmallVector<unsigned> slots;
  SmallVector<Type> buffers;
  /// Whether every step takes the call's seed offset, after the workspace.
  bool takesSeedOffset = false;
};

class TwinKernel;

/// The state for emitting one thread's share of one step of a kernel.
struct Worker {
  /// The arguments of `entry` must begin with the kernel's `getArgumentTypes`.
  Worker(TwinKernel &kernel, Library &library, Block &entry);

  Emitter b;
  BufferEvaluator values;
  SmallVector<Buffer> outputs;
  /// i32s that all threads share, if the kernel asked for them.
  Value workspace;
  /// The step's extra argument, if it has one.
  Num argument;
};

/// A sequence of steps, each of which runs on many threads.
class TwinKernel : public Work {
public:
  using LoopBody = function_ref<void(Worker &, const Index &)>;

  explicit TwinKernel(Work work) : Work(std::move(work)) {}
  virtual ~TwinKernel() = default;

  /// The types of the buffers, the workspace and the seed offset.
  SmallVector<Type> getArgumentTypes() const;
  /// Emits a run of all steps, on arguments of `getArgumentTypes`.
  virtual void call(Emitter &b, ValueRange arguments) = 0;

  /// Adds a step that calls `body` with each vector of positions in `tensors`,
  /// which have one shape. No vector crosses a multiple of `run`.
  virtual void addLoop(ValueRange tensors, LoopBody body, int64_t run) = 0;
  /// Whether a loop should use non-temporal stores for this result.
  virtual bool streams(unsigned) const { return false; }

  /// The number of i32s in the workspace. Set it before any step is added.
  int64_t workspaceWords = 0;
};

// The kinds of kernel that need only `addLoop`.
void emitLoopKernel(TwinKernel &kernel);
void emitUpdateKernel(TwinKernel &kernel, DynamicUpdateSliceOp op);
/// Copies each of `tensors` to its result, unless they already share a buffer.
void startFrom(TwinKernel &kernel, ValueRange tensors);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_TWINKERNEL_H
