// How many threads run a rank's kernels.

#ifndef RP_DISTRIBUTED_THREADS_H
#define RP_DISTRIBUTED_THREADS_H

#include "llvm/Support/Error.h"

#include <optional>

namespace rp {

/// Sets how many threads run kernels; by default, one for each core.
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

#endif // RP_DISTRIBUTED_THREADS_H
