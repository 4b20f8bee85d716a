// Moves modules and diagnostics between the caller's context and a private one.

#include "StubContext.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

StubContext::StubContext(MLIRContext *host) : MLIRContext(Threading::DISABLED) {
  // Do not copy the host's extensions, since some may be for the real dialects.
  DialectRegistry others;
  const DialectRegistry &known = host->getDialectRegistry();
  for (StringRef name : known.getDialectNames())
    if (!llvm::is_contained(stubDialectNames, name) && !getLoadedDialect(name))
      others.insert(TypeID::get<void>(), name, known.getDialectAllocator(name));
  appendDialectRegistry(others);
  loadStubDialects(this);
  allowUnregisteredDialects(host->allowsUnregisteredDialects());
  printOpOnDiagnostic(host->shouldPrintOpOnDiagnostic());

  getDiagEngine().registerHandler([host](Diagnostic &diagnostic) {
    auto placeOf = [&](const Diagnostic &each) {
      std::string text = llvm::formatv("{0}", each.getLocation());
      auto place =
          dyn_cast_if_present<LocationAttr>(parseAttribute(text, host));
      return place ? Location(place) : UnknownLoc::get(host);
    };
    InFlightDiagnostic copy = host->getDiagEngine().emit(
        placeOf(diagnostic), diagnostic.getSeverity());
    copy << diagnostic.str();
    for (const Diagnostic &note : diagnostic.getNotes())
      copy.attachNote(placeOf(note)) << note.str();
  });
}

OwningOpRef<ModuleOp> copyInto(MLIRContext *context, ModuleOp module) {
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  if (!module || failed(writeBytecodeToFile(module, os)))
    return nullptr;
  context->loadDialect<RPDialect, func::FuncDialect>();
  return parseSourceString<ModuleOp>(bytes, ParserConfig(context));
}

} // namespace rp
