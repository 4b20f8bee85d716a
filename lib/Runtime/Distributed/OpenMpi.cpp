// The part of Open MPI's library that rp uses, found at run time.

#include "OpenMpi.h"

#include <dlfcn.h>

using namespace llvm;

namespace rp {

Expected<OpenMpi> OpenMpi::load() {
  void *library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return createStringError(Twine(dlerror()));
  const char *missing = nullptr;
  auto find = [&]<typename Pointer>(Pointer &field, const char *name) {
    field = reinterpret_cast<Pointer>(dlsym(library, name));
    if (!field)
      missing = name;
  };
  OpenMpi mpi;
  find(mpi.world, "ompi_mpi_comm_world");
  find(mpi.byte, "ompi_mpi_byte");
  find(mpi.errorsReturn, "ompi_mpi_errors_return");
#define RP_FIND(name, ...) find(mpi.name, #name);
  RP_MPI_FUNCTIONS(RP_FIND)
#undef RP_FIND
  if (missing)
    return createStringError(Twine("libmpi.so.40 lacks ") + missing);
  return mpi;
}

} // namespace rp
