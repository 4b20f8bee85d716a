// Ends a run that is interrupted or loops too long.

#ifndef RP_LIB_EXECUTION_WATCHDOG_H
#define RP_LIB_EXECUTION_WATCHDOG_H

#include "rp/Execution/Executable.h"

#include <atomic>
#include <chrono>
#include <thread>

namespace rp {

/// Ends a run early. Generated code asks it before each task and each iteration
/// of a loop; after a no, what is left runs through to the end in no time.
class Watchdog {
public:
  /// The variable at whose address it lies, and the function that asks it.
  static constexpr StringLiteral variableName = "rp_watchdog",
                                 functionName = "rp_proceed";

  /// Who asks. Loops with collectives are counted apart, since all the ranks of
  /// a group must leave those together.
  enum Place : int64_t { OwnLoop, SharedLoop, Task };

  /// Makes a module of kernels ask.
  static void instrument(ModuleOp module);
  /// What generated code calls, from any thread.
  static int32_t proceed(Watchdog *self, Place place);

  /// Watches the run that this thread starts next.
  void start(function_ref<bool()> shouldStop, const LoopCounts &loopLimits);
  RunOutcome outcome() const;

private:
  using Clock = std::chrono::steady_clock;

  void poll();

  function_ref<bool()> isInterrupted;
  std::thread::id caller;
  Clock::time_point nextPoll;
  std::atomic<bool> interrupted = false;
  LoopCounts iterations{}, limits{};
};

} // namespace rp

#endif // RP_LIB_EXECUTION_WATCHDOG_H
