// How many threads run a rank's kernels.

#include "rp/Distributed/Threads.h"

#include <omp.h>

namespace rp {

void setThreadCount(int threads) { omp_set_num_threads(threads); }
int getThreadCount() { return omp_get_max_threads(); }

llvm::Error checkThreadCount(int threads) {
  constexpr int most = 1024;
  if (threads < 1 || threads > most)
    return llvm::createStringError("--threads must be from 1 to " +
                                   llvm::Twine(most) + ", not " +
                                   llvm::Twine(threads));
  return llvm::Error::success();
}

} // namespace rp
