#include "Distributed/Launch.h"

#include "Execution/Executable.h"
#include "Mpi.h"

#include <sched.h>
#include <unistd.h>

namespace rp {
namespace {

/// Where a rank may run.
struct Placement {
  std::array<char, 256> host;
  cpu_set_t cores;
};

/// Divides this rank's cores by the number of ranks that may run on any of
/// them.
[[maybe_unused]] llvm::Error shareCores(World &world) {
  Placement mine{};
  gethostname(mine.host.data(), mine.host.size());
  sched_getaffinity(0, sizeof(mine.cores), &mine.cores);
  auto all = world.share({reinterpret_cast<const char *>(&mine), sizeof(mine)});
  if (!all)
    return all.takeError();
  int64_t rivals = llvm::count_if(*all, [&](StringRef bytes) {
    Placement other;
    llvm::copy(bytes, reinterpret_cast<char *>(&other));
    CPU_AND(&other.cores, &other.cores, &mine.cores);
    return other.host == mine.host && CPU_COUNT(&other.cores) > 0;
  });
  setThreadCount(static_cast<int>(
      std::clamp<int64_t>(CPU_COUNT(&mine.cores) / std::max<int64_t>(rivals, 1),
                          1, getThreadCount())));
  return llvm::Error::success();
}

} // namespace

llvm::Expected<std::unique_ptr<World>> joinWorld() {
  const char *ranks = std::getenv("OMPI_COMM_WORLD_SIZE");
  auto world = std::make_unique<World>();
#if RP_HAS_MPI
  if (ranks) {
    world = createMpiWorld();
    if (llvm::Error error = shareCores(*world))
      return error;
  }
  world->advice = "mpirun -n N starts N";
#else
  world->advice = "this rp was built without MPI";
  if (ranks && StringRef(ranks) != "1")
    return llvm::createStringError("mpirun started " + Twine(ranks) +
                                   " ranks, but " + world->advice);
#endif
  return world;
}

} // namespace rp
