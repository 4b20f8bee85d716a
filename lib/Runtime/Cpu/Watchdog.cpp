// Ends a run that is interrupted or loops too long.

#include "rp/Runtime/Cpu/Watchdog.h"

#include "rp/Runtime/Cpu/Threads.h"

namespace rp {
namespace {

constexpr std::chrono::milliseconds pollPeriod(50);
/// Reading the clock takes longer than a small loop's body.
constexpr int64_t iterationsPerReading = 64;

} // namespace

void Watchdog::start(llvm::function_ref<bool()> shouldStop,
                     const LoopCounts &loopLimits) {
  isInterrupted = shouldStop;
  caller = std::this_thread::get_id();
  nextPoll = Clock::now() + pollPeriod;
  interrupted = false;
  iterations = {};
  limits = loopLimits;
}

void Watchdog::poll() {
  if (!isInterrupted || interrupted || Clock::now() < nextPoll)
    return;
  interrupted = isInterrupted();
  nextPoll = Clock::now() + pollPeriod;
}

int32_t Watchdog::proceed(Watchdog *self, LoopKind kind) {
  if (++self->iterations[kind] % iterationsPerReading == 0)
    self->poll();
  return !self->interrupted && self->iterations[kind] <= self->limits[kind];
}

void Watchdog::dispatch(Watchdog *self, TaskCaller call, void *task,
                        const int64_t *arguments, int64_t count) {
  runTasks(count, [=](int64_t number) {
    if (self->allowsTask())
      call(task, arguments, number);
  });
}

bool Watchdog::allowsTask() {
  if (std::this_thread::get_id() == caller)
    poll();
  return !interrupted;
}

RunOutcome Watchdog::outcome() const {
  return {iterations, interrupted,
          iterations[LocalLoop] > limits[LocalLoop] ||
              iterations[CollectiveLoop] > limits[CollectiveLoop]};
}

} // namespace rp
