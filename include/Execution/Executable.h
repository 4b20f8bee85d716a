// A function compiled into this process.

#ifndef RP_EXECUTION_EXECUTABLE_H
#define RP_EXECUTION_EXECUTABLE_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Arrays/Array.h"
#include "rp/Pipelines/Pipelines.h"
#include "rp/Runtime/Cpu/Threads.h"
#include "rp/Runtime/Cpu/Watchdog.h"
#include "rp/Runtime/Distributed/World.h"
#include "rp/Support/Diagnostics.h"

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace rp {

class Collectives;
class FrozenWork;
class Gpu;
class GpuProgram;
struct SizedProgram;

/// Makes `entry` the module's one public function and returns its type.
FailureOr<FunctionType> selectEntry(ModuleOp module, StringRef entry);

/// Takes the number and the operands of each `rp.observe.N` call that runs.
using Observer =
    function_ref<void(int64_t, const ArrayView &, const ArrayView &)>;

struct RunOptions {
  Observer observer = nullptr;
  /// Polled on the calling thread, about 20 times a second; true ends the run.
  /// It is not polled with several replicas, which would not stop together.
  function_ref<bool()> isInterrupted = nullptr;
  /// The run gives up when its loops exceed these iteration counts.
  LoopCounts loopLimits = {INT64_MAX, INT64_MAX};
  /// Working memory to use in place of the executable's own, so that programs
  /// that run one after another can share it. It grows as needed.
  Array *arena = nullptr;
  /// The `CUstream` on which a GPU works; by default the legacy stream. A run
  /// returns once its work on the stream is done.
  void *stream = nullptr;
  /// Promises that no frozen weight has changed since the last run, or that
  /// `thaw` has been called since.
  bool trustsWeights = false;
};

/// A function of `rp` ops, compiled into this process. Errors are diagnostics
/// in the module's context, which must outlive it.
class Executable {
public:
  /// Consumes the module's ops. Returns null after an error. Collectives run
  /// among the ranks of `world`, which must outlive it. The ranks of `builders`
  /// all compile this program now, and share the work.
  static std::unique_ptr<Executable> compile(ModuleOp module, StringRef entry,
                                             const PipelineOptions &options,
                                             World &world = World::alone(),
                                             World &builders = World::alone());
  ~Executable();

  /// With symbolic sizes, this is the type at those that were last set.
  FunctionType getType() const { return type; }
  /// Sets the symbolic sizes for the calls that follow: those that have no
  /// `value`, in order. Fails, and changes nothing, if the program cannot run
  /// at these sizes.
  llvm::Error setSizes(ArrayRef<int64_t> given);
  /// The same, with the sizes that arguments of these shapes have.
  llvm::Error setShapes(ArrayRef<Dims> shapes);
  FailureOr<SmallVector<Array>> allocateResults() const;
  /// The GPU that the program runs on, or null. With a GPU, each array of a
  /// call may be in GPU memory or in host memory.
  Gpu *getGpu() const;
  /// Allocate an array, or all results, on the device that the program runs on.
  llvm::Expected<Array> allocateOnDevice(RankedTensorType array) const;
  FailureOr<SmallVector<Array>> allocateResultsOnDevice() const;

  /// Calls the function. The arrays must match its types and must not overlap
  /// where they are written. Fails if one of the program's checks fails. Calls
  /// share one arena, so they must not run concurrently. Each call draws fresh
  /// random bits.
  LogicalResult run(ArrayRef<ArrayView> inputs, ArrayRef<ArrayView> results,
                    Observer observer = nullptr);
  /// The same, for a run that may have to end early.
  FailureOr<RunOutcome> runWatched(ArrayRef<ArrayView> inputs,
                                   ArrayRef<ArrayView> results,
                                   const RunOptions &options);

  /// Makes the next call draw the random bits that the first call would have
  /// drawn if each seed were larger by `offset`.
  void reseed(uint64_t offset = 0) { nextSeedOffset = offset; }

  /// Frees what a frozen program has computed from its weights, so that the
  /// next call recomputes it. A call also recomputes it if a weight has a new
  /// address, or if a weight in host memory has changed.
  void thaw();
  /// The bytes that a frozen program keeps between calls.
  int64_t frozenBytes() const;
  /// Frees the working memory until the next call.
  void releaseArena() { arena = {}; }

private:
  explicit Executable(Location loc);
  /// Calls the entry on the addresses of its arrays and its arena.
  FailureOr<RunOutcome> callWatched(char **buffers, const RunOptions &options);

  Location loc;
  FunctionType type;
  std::unique_ptr<SizedProgram> sized;
  ArrayAttr checks;
  std::unique_ptr<Collectives> collectives;
  std::unique_ptr<Watchdog> watchdog;
  std::unique_ptr<FrozenWork> frozen;
  std::unique_ptr<GpuProgram> onGpu;
  /// The inputs on which cached results depend, and their last hash.
  SmallVector<unsigned> watchedWeights;
  uint64_t weightsHash = 0;
  bool isReplicated = false;
  /// Generated code reads `seedOffset`.
  uint64_t seedOffset = 0, nextSeedOffset = 0;
  Array arena;
  RankedTensorType arenaType;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  void (*call)(char **) = nullptr;
};

inline SmallVector<ArrayView> viewsOf(ArrayRef<Array> arrays) {
  return {arrays.begin(), arrays.end()};
}

} // namespace rp

#endif // RP_EXECUTION_EXECUTABLE_H
