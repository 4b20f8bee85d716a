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

/// Makes `entry` the module's one public function and returns its type.
FailureOr<FunctionType> selectEntry(ModuleOp module, StringRef entry);

/// Takes the number and the operands of each `rp.observe.N` call that runs.
using Observer =
    function_ref<void(int64_t, const ArrayView &, const ArrayView &)>;

struct RunOptions {
  Observer observer = nullptr;
  /// Asked on the calling thread, about 20 times a second; true ends the run.
  /// Several replicas are never asked, since they would not end in step.
  function_ref<bool()> isInterrupted = nullptr;
  /// Past these, the run gives up.
  LoopCounts loopLimits = {INT64_MAX, INT64_MAX};
  /// Working memory, in place of the executable's own, for programs that take
  /// turns. It grows as needed.
  Array *arena = nullptr;
  /// The `CUstream` on which a GPU works; by default the legacy one. A run ends
  /// when its work does.
  void *stream = nullptr;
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

  FunctionType getType() const { return type; }
  FailureOr<SmallVector<Array>> allocateResults() const;
  /// The GPU that it runs on, or null. Each array of a call may then lie there
  /// or on the host.
  Gpu *getGpu() const;
  /// Room where it runs, for any array or for the results.
  llvm::Expected<Array> allocateOnDevice(RankedTensorType array) const;
  FailureOr<SmallVector<Array>> allocateResultsOnDevice() const;

  /// Calls the function. The arrays must have its types and must not overlap
  /// where they are written. Fails if a check does. Calls share one arena, so
  /// they must not run at the same time. Each draws fresh random bits.
  LogicalResult run(ArrayRef<ArrayView> inputs, ArrayRef<ArrayView> results,
                    Observer observer = nullptr);
  /// The same, for a run that may have to end early.
  FailureOr<RunOutcome> runWatched(ArrayRef<ArrayView> inputs,
                                   ArrayRef<ArrayView> results,
                                   const RunOptions &options);

  /// Makes the next call draw the bits that the first would have drawn, had
  /// each seed been larger by `offset`.
  void reseed(uint64_t offset = 0) { nextSeedOffset = offset; }

  /// A frozen program works on its weights again when one lies at another
  /// address or on the host has other bytes than before, or after this, which
  /// also frees what it kept.
  void thaw();
  /// Spares each call a pass over the weights, for a caller that thaws the
  /// program itself whenever they change.
  void trustWeights() { watchedWeights.clear(); }
  /// Frees the working memory until the next call.
  void releaseArena() { arena = {}; }

private:
  explicit Executable(Location loc);
  /// Calls the entry on the addresses of its arrays and its arena.
  FailureOr<RunOutcome> callWatched(char **buffers, const RunOptions &options);

  Location loc;
  FunctionType type;
  ArrayAttr checks;
  std::unique_ptr<Collectives> collectives;
  std::unique_ptr<Watchdog> watchdog;
  std::unique_ptr<FrozenWork> frozen;
  std::unique_ptr<GpuProgram> onGpu;
  /// The inputs on which something that is kept depends, and their last hash.
  SmallVector<unsigned> watchedWeights;
  uint64_t weightsHash = 0;
  bool isReplicated = false;
  /// Generated code reads the first.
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
