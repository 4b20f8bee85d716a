// Ranks that MPI connects.

#ifndef RP_LIB_RUNTIME_DISTRIBUTED_MPI_H
#define RP_LIB_RUNTIME_DISTRIBUTED_MPI_H

#include "rp/Runtime/Distributed/World.h"

namespace rp {

/// Initializes MPI, until the world is destroyed. Defined only in builds with
/// MPI.
std::unique_ptr<World> createMpiWorld();

} // namespace rp

#endif // RP_LIB_RUNTIME_DISTRIBUTED_MPI_H
