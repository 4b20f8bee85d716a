// Finds out whether a launcher started several ranks, and joins them.

#include "rp/Runtime/Distributed/Launch.h"

#include "Mpi.h"
#include "rp/Runtime/Cpu/Threads.h"
#include "llvm/ADT/STLExtras.h"

#include <sched.h>
#include <unistd.h>

using namespace llvm;

namespace rp {
namespace {

/// What a launcher has told this process through its environment.
struct Launch {
  StringRef launcher, variable;
  /// Whether Open MPI can find the other processes through this launcher.
  bool isJoinable;
  int64_t leastSize;
};

std::optional<int64_t> numberIn(const char *variable) {
  int64_t number = 0;
  return StringRef(std::getenv(variable)).getAsInteger(10, number)
             ? std::nullopt
             : std::optional(number);
}

std::optional<Launch> findLaunch() {
  if (std::optional<int64_t> size = numberIn("OMPI_COMM_WORLD_SIZE"))
    return Launch{"mpirun", "OMPI_COMM_WORLD_SIZE", true, *size};
  if (std::optional<int64_t> size = numberIn("WORLD_SIZE");
      size > 1 && numberIn("RANK"))
    return Launch{"torchrun or another launcher of PyTorch's", "WORLD_SIZE",
                  false, *size};
  std::optional<int64_t> pmixRank = numberIn("PMIX_RANK");
  // A batch script has SLURM_NTASKS too, though it is one process and not a job
  // step. Slurm's own steps, such as an interactive shell, have the highest
  // IDs.
  bool isStep = numberIn("SLURM_PROCID") > 0 ||
                numberIn("SLURM_STEP_ID").value_or(INT32_MAX) < INT32_MAX;
  for (auto [launcher, variable] :
       {std::pair{"MPICH's mpiexec or another PMI launcher", "PMI_SIZE"},
        {"MVAPICH's launcher", "MV2_COMM_WORLD_SIZE"},
        {"srun", "SLURM_STEP_NUM_TASKS"},
        {"srun", isStep ? "SLURM_NTASKS" : ""}})
    if (std::optional<int64_t> size = numberIn(variable))
      return *size > 1 ? std::optional(Launch{launcher, variable,
                                              pmixRank.has_value(), *size})
                       : std::nullopt;
  if (pmixRank)
    return Launch{"a PMIx launcher", "PMIX_RANK", true, *pmixRank + 1};
  return std::nullopt;
}

Error refuse(const Launch &launch, const Twine &why) {
  return createStringError(
      launch.launcher + " started " + Twine(launch.leastSize) +
      (launch.leastSize == 1 ? " rank" : " ranks") + ", but " + why +
      "; for separate runs, unset " + launch.variable);
}

/// Ranks on one host need only shared memory. Unless it is told so, Open MPI
/// spends a quarter of a second looking for network cards.
std::unique_ptr<World> connectRanks(const OpenMpi &mpi, const Launch &launch) {
  const char *layer = "OMPI_MCA_pml";
  if (std::getenv(layer) ||
      numberIn("OMPI_COMM_WORLD_LOCAL_SIZE") != launch.leastSize)
    return createMpiWorld(mpi);
  setenv(layer, "ob1", /*overwrite=*/0);
  std::unique_ptr<World> world = createMpiWorld(mpi);
  unsetenv(layer);
  return world;
}

/// Where a rank may run.
struct Placement {
  std::array<char, 256> host;
  cpu_set_t cores;
};

/// Divides this rank's cores by the number of ranks that may run on any of
/// them.
Error shareCores(World &world) {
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
  return Error::success();
}

} // namespace

Expected<std::unique_ptr<World>> joinWorld() {
  std::optional<Launch> launch = findLaunch();
  auto world = std::make_unique<World>();
  if (launch && launch->isJoinable) {
    Expected<OpenMpi> mpi = OpenMpi::load();
    if (!mpi)
      return refuse(*launch, "rp cannot load Open MPI (" +
                                 toString(mpi.takeError()) +
                                 "); install Open MPI 3 to 5, and add its lib "
                                 "folder to LD_LIBRARY_PATH");
    world = connectRanks(*mpi, *launch);
  }
  if (launch) {
    if (world->size < launch->leastSize)
      return refuse(*launch, "rp can only join ranks started by Open MPI's "
                             "mpirun or by srun --mpi=pmix");
    if (Error error = shareCores(*world))
      return error;
  }
  world->advice = "mpirun -n N starts N replicas";
  return world;
}

} // namespace rp
