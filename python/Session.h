// What the classes of the extension module share: an MLIR context whose
// diagnostics become exceptions, and a way to work without the GIL.

#ifndef RP_PYTHON_SESSION_H
#define RP_PYTHON_SESSION_H

#include "rp/Execution/Executable.h"
#include "rp/Formats/Recipe.h"
#include "rp/Pipelines/Options.h"
#include "llvm/ADT/ScopeExit.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <mutex>

namespace rp::python {

namespace nb = nanobind;

/// Each option's value as text, by its flag's name.
using Given = std::map<std::string, std::string>;
using Input =
    nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;
/// A tensor's address and its size in bytes.
using Span = std::pair<uintptr_t, size_t>;
/// Each tensor's shape and element type.
using Signature = std::vector<std::pair<std::vector<int64_t>, std::string>>;

struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};

std::string asUtf8(StringRef text);

void orThrow(llvm::Error error);
template <typename T>
T orThrow(llvm::Expected<T> result) {
  orThrow(result.takeError());
  return std::move(*result);
}

Settings settingsOf(const Given &given);
/// Each rule's sites and its other keys, as text.
using Rules = std::vector<std::pair<std::string, Given>>;
Rules rulesOf(const Recipe &recipe);
Signature signatureOf(TypeRange types);
/// Keeps the array's memory alive.
nb::capsule ownerOf(const Array &array);
/// NumPy views of the arrays' bytes. Each view keeps its array alive.
std::vector<Output> outputsOf(ArrayRef<Array> arrays);
SmallVector<Span> spansOf(ArrayRef<Input> arrays);
llvm::Expected<SmallVector<ArrayView>> viewSpans(TypeRange types,
                                                 ArrayRef<Span> spans);

/// Calls Python from code that has released the GIL and that no exception may
/// pass through. It holds any exception until `rethrow`.
class Signals {
public:
  /// Fails if `work` raises an exception, or if one was raised before.
  LogicalResult call(function_ref<void()> work);
  /// Runs the signal handlers. Returns true once an exception has been raised,
  /// for example by Ctrl-C.
  bool operator()();

  /// Whether that exception is Ctrl-C's.
  bool wasCtrlC() const { return isCtrlC; }
  void rethrow() const;

private:
  std::exception_ptr raised;
  bool isCtrlC = false;
};

class Session {
public:
  explicit Session(const Given &options);

  /// Runs `work` without the GIL, and then raises its warnings. Only one thread
  /// does so at a time, since all share the arena and the messages.
  void withoutGil(function_ref<void()> work);
  /// The threads end with the returned guard, so an idle program holds none.
  llvm::scope_exit<std::function<void()>> startCompilerThreads();
  /// Null after an error.
  OwningOpRef<ModuleOp> import(StringRef text, StringRef name,
                               const Settings &own);
  /// A hint to append to an error about the number of arguments.
  static std::string adviceOn(ModuleOp module, StringRef entry);

  void require(LogicalResult result);
  void require(llvm::Error error) {
    require(report(&context, std::move(error)));
  }
  template <typename T>
  T valueOf(FailureOr<T> result) {
    require(result);
    return std::move(*result);
  }
  SmallVector<ArrayView> view(TypeRange types, ArrayRef<Span> spans);

  Settings settings;
  MLIRContext context{MLIRContext::Threading::DISABLED};

private:
  std::string messages;
  std::vector<std::string> warnings;
  std::mutex mutex;
};

/// Adds `join_ranks`, `wait_for_ranks` and `fail_all_ranks`.
void defineRanks(nb::module_ &m);
/// Adds `sweep`, `explain` and `calibrate`.
void defineStudies(nb::module_ &m);
/// Adds `fit`, `check_methods` and `describe_format`.
void defineFit(nb::module_ &m);
/// Adds the comparisons of containers to the module.
void defineContainers(nb::module_ &m);
/// Adds `TracedProgram`.
void defineTracedProgram(nb::module_ &m);

} // namespace rp::python

#endif // RP_PYTHON_SESSION_H
