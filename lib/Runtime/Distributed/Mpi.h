// Ranks that MPI connects.

#ifndef RP_LIB_RUNTIME_DISTRIBUTED_MPI_H
#define RP_LIB_RUNTIME_DISTRIBUTED_MPI_H

#include "OpenMpi.h"
#include "rp/Runtime/Distributed/World.h"

namespace rp {

/// Initializes MPI, until the world is destroyed.
std::unique_ptr<World> createMpiWorld(const OpenMpi &mpi);

} // namespace rp

#endif // RP_LIB_RUNTIME_DISTRIBUTED_MPI_H
