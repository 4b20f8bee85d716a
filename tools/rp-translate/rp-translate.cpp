// rp-translate: translates between `rp`, StableHLO and HLO.

#include "../common/Flags.h"
#include "../common/Version.h"

#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "rp/Arrays/Files.h"
#include "rp/Support/Diagnostics.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace rp;

namespace {

/// mlirTranslateMain truncates the output before it reads the input. So it
/// writes to a temporary file, which is copied to the output only on success.
llvm::Expected<LogicalResult> translate(ArrayRef<char *> given) {
  SmallVector<char *> arguments;
  StringRef output;
  while (!given.empty()) {
    char *argument = given.consume_front();
    auto [flag, value] = StringRef(argument).split('=');
    if ((flag != "-o" && flag != "--o") || (value.empty() && given.empty()))
      arguments.push_back(argument);
    else
      output = value.empty() ? given.consume_front() : value;
  }
  auto run = [&] {
    return mlirTranslateMain(static_cast<int>(arguments.size()),
                             arguments.data(),
                             "Translates between rp, StableHLO and HLO\n");
  };
  if (output.empty())
    return run();

  SmallString<128> scratch;
  if (std::error_code error =
          llvm::sys::fs::createTemporaryFile("rp-translate", "mlir", scratch))
    return llvm::errorCodeToError(error);
  llvm::FileRemover remover(scratch);
  std::string flag = ("-o=" + scratch).str();
  arguments.push_back(flag.data());
  if (failed(run()))
    return failure();
  auto text = llvm::MemoryBuffer::getFile(scratch);
  if (!text)
    return llvm::createFileError(scratch, text.getError());
  if (llvm::Error error = writeFile(
          output, [&](raw_ostream &os) { os << (*text)->getBuffer(); }))
    return error;
  return success();
}

} // namespace

extern "C" int rpTranslateMain(int argc, char **argv) {
  setVersionPrinter();
  Flags flags(OptionInfo::Import, llvm::cl::getGeneralCategory());
  using Importer = OwningOpRef<ModuleOp> (*)(
      llvm::SourceMgr &, MLIRContext *, PrecisionModel, const EntryShapes &);
  auto read = [&](Importer import, llvm::SourceMgr &source,
                  MLIRContext *context) -> OwningOpRef<ModuleOp> {
    context->printOpOnDiagnostic(false);
    Settings settings;
    if (failed(report(context, flags.read().moveInto(settings))))
      return nullptr;
    return import(source, context, settings.precisionModel, {settings.entry});
  };
  auto importing = [&](Importer import) {
    return [&read, import](const std::shared_ptr<llvm::SourceMgr> &source,
                           MLIRContext *context) {
      return OwningOpRef<Operation *>(read(import, *source, context));
    };
  };
  TranslateToMLIRRegistration fromStableHLO(
      "import-stablehlo", "StableHLO text to rp", importing(importStableHLO));
  TranslateToMLIRRegistration fromHLO(
      "import-hlo", "XLA's HLO text to rp",
      importing([](llvm::SourceMgr &source, MLIRContext *context,
                   PrecisionModel model, const EntryShapes &) {
        return importHLO(source, context, model);
      }));
  TranslateRegistration toStableHLO(
      "export-stablehlo", "rp to StableHLO text",
      [&](const std::shared_ptr<llvm::SourceMgr> &source, raw_ostream &os,
          MLIRContext *context) {
        OwningOpRef<ModuleOp> module = read(importProgram, *source, context);
        return module ? exportStableHLO(*module, os) : failure();
      });
  llvm::Expected<LogicalResult> result = translate({argv, argv + argc});
  if (!result)
    llvm::WithColor::defaultErrorHandler(result.takeError());
  return !result || failed(*result);
}
