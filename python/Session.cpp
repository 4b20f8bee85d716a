// What the classes of the extension module share: an MLIR context whose
// diagnostics become exceptions, and a way to work without the GIL.

#include "Session.h"

#include "rp/Execution/Arguments.h"
#include "rp/Runtime/Cpu/FloatEnvironment.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace rp::python {

std::string asUtf8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

void orThrow(llvm::Error error) {
  if (error)
    throw Error(asUtf8(llvm::toString(std::move(error))));
}

Settings settingsOf(const Given &given) {
  Settings settings;
  for (const auto &[name, value] : given)
    orThrow(settings.set(name, value, /*uses=*/~0U));
  return settings;
}

Rules rulesOf(const Recipe &recipe) {
  Rules rules;
  for (const Recipe::Rule &rule : recipe.rules) {
    Given &fields = rules.emplace_back(rule.at, Given()).second;
    if (rule.round)
      fields["round"] = spell(*rule.round);
    if (rule.accumulate)
      fields["accumulate"] = spell(*rule.accumulate);
    if (rule.attention)
      fields["attention"] = spell(*rule.attention);
    if (rule.isOptional)
      fields["optional"] = "true";
  }
  return rules;
}

Signature signatureOf(TypeRange types) {
  Signature signature;
  for (Type type : types)
    signature.emplace_back(
        cast<ShapedType>(type).getShape().vec(),
        llvm::formatv("{0}", cast<ShapedType>(type).getElementType()));
  return signature;
}

nb::capsule ownerOf(const Array &array) {
  return {new Array(array),
          [](void *owner) noexcept { delete static_cast<Array *>(owner); }};
}

std::vector<Output> outputsOf(ArrayRef<Array> arrays) {
  std::vector<Output> outputs;
  for (const Array &array : arrays)
    outputs.push_back(Output(array.data, {static_cast<size_t>(array.bytes())},
                             ownerOf(array)));
  return outputs;
}

SmallVector<Span> spansOf(ArrayRef<Input> arrays) {
  return llvm::map_to_vector(arrays, [](const Input &array) {
    return Span(reinterpret_cast<uintptr_t>(array.data()), array.size());
  });
}

llvm::Expected<SmallVector<ArrayView>> viewSpans(TypeRange types,
                                                 ArrayRef<Span> spans) {
  return viewUnalignedBytes(
      types, llvm::map_to_vector(spans, [](const Span &span) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has no pointers.
        return MutableArrayRef(reinterpret_cast<char *>(span.first),
                               span.second);
      }));
}

LogicalResult Signals::call(function_ref<void()> work) {
  nb::gil_scoped_acquire acquired;
  try {
    if (!raised)
      work();
  } catch (const nb::python_error &error) {
    isCtrlC = error.matches(PyExc_KeyboardInterrupt);
    raised = std::current_exception();
  } catch (...) {
    raised = std::current_exception();
  }
  return success(!raised);
}

bool Signals::operator()() {
  return failed(call([] {
    if (PyErr_CheckSignals() != 0)
      throw nb::python_error();
  }));
}

void Signals::rethrow() const {
  if (raised)
    std::rethrow_exception(raised);
}

Session::Session(const Given &options) : settings(settingsOf(options)) {
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
      warnings.push_back(asUtf8(describe(diagnostic)));
    else
      messages += describe(diagnostic) + '\n';
  });
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  loadStubDialects(&context);
  if (settings.threadCount())
    require(checkThreadCount(settings.threads));
}

void Session::withoutGil(function_ref<void()> work) {
  std::vector<std::string> raised;
  {
    nb::gil_scoped_release released;
    std::scoped_lock turn(mutex);
    ScopedThreadCount threads(settings.threadCount());
    ScopedFloatEnvironment arithmetic;
    work();
    raised.swap(warnings);
  }
  for (const std::string &warning : raised)
    if (PyErr_WarnEx(PyExc_UserWarning, warning.c_str(), 1) != 0)
      throw nb::python_error();
}

llvm::scope_exit<std::function<void()>> Session::startCompilerThreads() {
  context.enableMultithreading();
  return llvm::scope_exit<std::function<void()>>(
      [this] { context.disableMultithreading(); });
}

OwningOpRef<ModuleOp> Session::import(StringRef text, StringRef name,
                                      const Settings &own) {
  OwningOpRef<ModuleOp> module =
      importProgram(text, name, &context, own.precisionModel, {own.entry});
  return module && succeeded(selectEntry(*module, own.entry))
             ? std::move(module)
             : nullptr;
}

std::string Session::adviceOn(ModuleOp module, StringRef entry) {
  return adviseOnHoistedConstants(
      module.lookupSymbol<FunctionOpInterface>(entry));
}

void Session::require(LogicalResult result) {
  if (failed(result))
    throw Error(asUtf8(StringRef(std::exchange(messages, "")).rtrim()));
}

SmallVector<ArrayView> Session::view(TypeRange types, ArrayRef<Span> spans) {
  SmallVector<ArrayView> views;
  require(viewSpans(types, spans).moveInto(views));
  return views;
}

} // namespace rp::python
