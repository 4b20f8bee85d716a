// Ends a run that is interrupted or loops too long.

#ifndef RP_LIB_EXECUTION_WATCHDOG_H
#define RP_LIB_EXECUTION_WATCHDOG_H

#include "Tasks.h"
#include "rp/Execution/Executable.h"

#include <atomic>
#include <chrono>
#include <thread>

namespace rp {

/// Ends a run early. Generated code asks it before each iteration of a loop,
/// and has it start the tasks; after a no, what is left runs through to the end
/// in no time.
class Watchdog {
public:
  /// The variable at whose address it lies, and the functions that ask it.
  static constexpr StringLiteral variableName = "rp_watchdog",
                                 functionName = "rp_proceed",
                                 dispatcherName = "rp_dispatch";

  /// Who asks. Loops with collectives are counted apart, since all the ranks of
  /// a group must leave those together.
  enum Place : int64_t { OwnLoop, SharedLoop };

  /// Makes a module of kernels ask.
  static void instrument(ModuleOp module);
  /// What generated code calls.
  static int32_t proceed(Watchdog *self, Place place);
  static void dispatch(Watchdog *self, TaskCaller call, void *task,
                       const int64_t *words, int64_t count);

  /// Whether a task, or a launch on a GPU, may still begin.
  bool allowsTask();
  /// `rp::runTasks`, but none begins after an interruption.
  void runTasks(int64_t count, function_ref<void(int64_t)> task);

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
