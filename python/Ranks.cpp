// The ranks that `mpirun` started, which share a study.

#include "Session.h"

#include "rp/Runtime/Distributed/Launch.h"

namespace rp::python {
namespace {

std::unique_ptr<World> joinedWorld;

llvm::Error waitForAllRanks() {
  nb::gil_scoped_release released;
  return joinedWorld->share().takeError();
}

} // namespace

void defineRanks(nb::module_ &m) {
  m.def("join_ranks", [] {
    if (!joinedWorld)
      joinedWorld = orThrow(joinWorld());
    return nb::capsule(joinedWorld.get());
  });
  m.def("count_ranks", [] { return joinedWorld ? joinedWorld->size : 1; });
  m.def("wait_for_ranks", [] { orThrow(waitForAllRanks()); });
  m.def(
      "fail_all_ranks",
      [](const std::string &message) { joinedWorld->announceFailure(message); },
      nb::call_guard<nb::gil_scoped_release>());
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { joinedWorld.reset(); }));
}

} // namespace rp::python
