// One twin's code, as far as it is the same on every target.

#ifndef RP_LIB_CONVERSION_KERNELS_TWINKERNEL_H
#define RP_LIB_CONVERSION_KERNELS_TWINKERNEL_H

#include "AccessPatterns.h"
#include "BufferEvaluator.h"

namespace rp {

/// What a kernel is to compute, and in which of a twin's distinct buffers.
struct Work {
  OperandRange results() const { return work.getTerminator()->getOperands(); }
  /// Whether `tensor` is an input that lies in the buffer of result `result`.
  bool isInPlace(Value tensor, unsigned result) const;
  /// About how many simple operations it all takes.
  int64_t estimateOperations() const;

  /// The op that needs a kernel of its own, or null; or failure, after
  /// reporting an op that no kernel can run.
  FailureOr<Operation *> findRoot() const;
  bool isEmpty() const;
  /// The packed contraction whose results the rest takes in step, if any.
  Operation *findPackedContraction(bool packsUnits) const;

  /// The twin's tensor form.
  Block &work;
  /// For each of its arguments and then each of its results, the position in
  /// `buffers`.
  SmallVector<unsigned> slots;
  SmallVector<Type> buffers;
  /// If so, every step takes the call's seed offset after the workspace.
  bool takesSeedOffset = false;
};

class TwinKernel;

/// One thread's share of one step of a kernel, while its code is emitted.
struct Worker {
  /// `entry` begins with the kernel's `getArgumentTypes`.
  Worker(TwinKernel &kernel, Library &library, Block &entry);

  Emitter b;
  BufferEvaluator values;
  SmallVector<Buffer> outputs;
  /// i32s that all threads share, if the kernel asked for them.
  Value workspace;
  /// What the step was called with.
  Num argument;
};

/// Steps that run one after the other, each on many threads.
class TwinKernel : public Work {
public:
  using LoopBody = function_ref<void(Worker &, const Index &)>;

  explicit TwinKernel(Work work) : Work(std::move(work)) {}
  virtual ~TwinKernel() = default;

  /// The buffers, the workspace and the seed offset.
  SmallVector<Type> getArgumentTypes() const;
  /// Runs the steps on values of those types.
  virtual void call(Emitter &b, ValueRange arguments) = 0;

  /// Adds a step that calls `body` with each vector of positions in `tensors`,
  /// which have one shape. No vector crosses a multiple of `run`.
  virtual void addLoop(ValueRange tensors, LoopBody body, int64_t run) = 0;
  /// Whether a loop should store this result past the cache.
  virtual bool streams(unsigned) const { return false; }

  /// Set before any step is added.
  int64_t workspaceWords = 0;
};

// The kinds of kernel that are loops alone.
void emitLoopKernel(TwinKernel &kernel);
void emitUpdateKernel(TwinKernel &kernel, DynamicUpdateSliceOp op);
/// Fills each result with the tensor that it starts from, unless it holds that.
void startFrom(TwinKernel &kernel, ValueRange tensors);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_TWINKERNEL_H
