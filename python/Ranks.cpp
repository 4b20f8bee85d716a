// The ranks that `mpirun` started. This is a module of its own, so that only a
// study that may be shared loads MPI.

#include "rp/Runtime/Distributed/Launch.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

namespace nb = nanobind;

namespace {

std::unique_ptr<rp::World> world;

void orRaise(llvm::Error error) {
  if (!error)
    return;
  nb::object type = nb::module_::import_("rp_mlir._native").attr("Error");
  PyErr_SetString(type.ptr(), llvm::toString(std::move(error)).c_str());
  throw nb::python_error();
}

llvm::Error waitForAll() {
  nb::gil_scoped_release released;
  return world->share().takeError();
}

} // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares it.
NB_MODULE(_ranks, m) {
  m.def("join", [] {
    if (!world)
      orRaise(rp::joinWorld().moveInto(world));
    return nb::capsule(world.get());
  });
  m.def("agree", [] { orRaise(waitForAll()); });
  m.def(
      "fail",
      [](const std::string &message) { world->announceFailure(message); },
      nb::call_guard<nb::gil_scoped_release>());
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { world.reset(); }));
}
