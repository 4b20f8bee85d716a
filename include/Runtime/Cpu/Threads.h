// The threads that run a rank's kernels.

#ifndef RP_RUNTIME_CPU_THREADS_H
#define RP_RUNTIME_CPU_THREADS_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <optional>

namespace rp {

/// Calls `task` with each number below `count`, on this thread and on its own
/// pool of helper threads. A nested call runs serially on the calling thread.
void runTasks(int64_t count, llvm::function_ref<void(int64_t)> task);

/// Sets how many threads run the tasks that the calling thread starts. The
/// default is `OMP_NUM_THREADS`, or else the number of usable cores.
void setThreadCount(int threads);
int getThreadCount();
/// Returns an error if a user's thread count is out of range.
llvm::Error checkThreadCount(int threads);

/// Sets the thread count, if one is given, while in scope.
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
