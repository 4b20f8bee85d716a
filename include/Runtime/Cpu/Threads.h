// The threads that run a rank's kernels.

#ifndef RP_RUNTIME_CPU_THREADS_H
#define RP_RUNTIME_CPU_THREADS_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <optional>

namespace rp {

/// Calls `task` with each number below `count`, on this thread and on helpers
/// of its own. Tasks that a task starts stay on its thread.
void runTasks(int64_t count, llvm::function_ref<void(int64_t)> task);

/// Sets how many threads run the tasks that this one starts. By default that is
/// `OMP_NUM_THREADS`, or else one for each core that the process may use.
void setThreadCount(int threads);
int getThreadCount();
/// Refuses a number of threads that a user cannot mean.
llvm::Error checkThreadCount(int threads);

/// Sets the count, if one is given, for as long as it lasts.
class ScopedThreadCount {
public:
  explicit ScopedThreadCount(std::optional<int> threads) {
    setThreadCount(threads.value_or(usual));
  }
  ScopedThreadCount(const ScopedThreadCount &) = delete;
  ~ScopedThreadCount() { setThreadCount(usual); }

private:
  int usual = getThreadCount();
};

} // namespace rp

#endif // RP_RUNTIME_CPU_THREADS_H
