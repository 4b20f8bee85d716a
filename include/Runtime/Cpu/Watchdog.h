// Ends a run that is interrupted or loops too long.

#ifndef RP_RUNTIME_CPU_WATCHDOG_H
#define RP_RUNTIME_CPU_WATCHDOG_H

#include "rp/Runtime/CallingConvention.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <atomic>
#include <chrono>
#include <thread>

namespace rp {

/// How many times loops have tested their conditions, for each `LoopKind`.
using LoopCounts = std::array<int64_t, 2>;

/// After a run that was interrupted or gave up, the results are meaningless.
struct RunOutcome {
  LoopCounts iterations;
  bool wasInterrupted, gaveUp;
};

/// Ends a run early. Generated code asks the watchdog before each iteration of
/// a loop, and starts its tasks through it. Once the watchdog says to stop, all
/// loops end and all tasks are skipped, so the run returns without unwinding.
class Watchdog {
public:
  /// Implement `rp_proceed` and `rp_dispatch`.
  static int32_t proceed(Watchdog *self, LoopKind kind);
  static void dispatch(Watchdog *self, TaskCaller call, void *task,
                       const int64_t *arguments, int64_t count);

  /// Whether a task, or a launch on a GPU, may still begin.
  bool allowsTask();

  /// Watches the next run that this thread starts.
  void start(llvm::function_ref<bool()> shouldStop,
             const LoopCounts &loopLimits);
  RunOutcome outcome() const;

private:
  using Clock = std::chrono::steady_clock;

  void poll();

  llvm::function_ref<bool()> isInterrupted;
  std::thread::id caller;
  std::atomic<bool> interrupted = false;
  /// All threads read the fields above, while the caller writes those below.
  alignas(64) Clock::time_point nextPoll;
  LoopCounts iterations{}, limits{};
};

} // namespace rp

#endif // RP_RUNTIME_CPU_WATCHDOG_H
