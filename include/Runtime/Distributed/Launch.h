// Finds out whether a launcher started several ranks, and joins them.

#ifndef RP_RUNTIME_DISTRIBUTED_LAUNCH_H
#define RP_RUNTIME_DISTRIBUTED_LAUNCH_H

#include "rp/Runtime/Distributed/World.h"

namespace rp {

/// Returns the ranks that `mpirun` or a PMIx launcher started, or else this
/// process alone, in which case MPI is never loaded. Several ranks from
/// any other launcher are an error. Ranks that share cores divide the threads
/// among them.
llvm::Expected<std::unique_ptr<World>> joinWorld();

} // namespace rp

#endif // RP_RUNTIME_DISTRIBUTED_LAUNCH_H
