// The part of Open MPI's library that rp uses, found at run time.

#ifndef RP_LIB_RUNTIME_DISTRIBUTED_OPENMPI_H
#define RP_LIB_RUNTIME_DISTRIBUTED_OPENMPI_H

#include "llvm/Support/Error.h"

namespace rp {

/// An `MPI_Status`.
struct MpiStatus {
  int source, tag, error, isCancelled;
  size_t bytes;
};

// These declarations follow the binary interface of libmpi.so.40, which Open
// MPI 3 to 5 share. Every handle is a pointer.
// clang-format off
#define RP_MPI_FUNCTIONS(F) \
  F(MPI_Initialized, int *) \
  F(MPI_Init_thread, int *, char ***, int, int *) \
  F(MPI_Finalize) \
  F(MPI_Abort, void *, int) \
  F(MPI_Error_string, int, char *, int *) \
  F(MPI_Comm_dup, void *, void **) \
  F(MPI_Comm_set_errhandler, void *, void *) \
  F(MPI_Comm_rank, void *, int *) \
  F(MPI_Comm_size, void *, int *) \
  F(MPI_Isend, const void *, int, void *, int, int, void *, void **) \
  F(MPI_Mprobe, int, int, void *, void **, MpiStatus *) \
  F(MPI_Get_count, const MpiStatus *, void *, int *) \
  F(MPI_Imrecv, void *, int, void *, void **, void **) \
  F(MPI_Wait, void **, MpiStatus *)
// clang-format on

struct OpenMpi {
  static constexpr int anyTag = -1, threadFunneled = 1, maxErrorString = 256;

  /// Loads the library, without initializing it.
  static llvm::Expected<OpenMpi> load();

  /// `MPI_COMM_WORLD`, `MPI_BYTE` and `MPI_ERRORS_RETURN`.
  void *world = nullptr, *byte = nullptr, *errorsReturn = nullptr;

#define RP_FIELD(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  RP_MPI_FUNCTIONS(RP_FIELD)
#undef RP_FIELD
};

} // namespace rp

#endif // RP_LIB_RUNTIME_DISTRIBUTED_OPENMPI_H
