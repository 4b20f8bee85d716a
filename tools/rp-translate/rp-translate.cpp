#include "../common/Driver.h"

#include "Execution/Files.h"
#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/WithColor.h"

using namespace rp;

namespace {

/// MLIR's main empties the output before it has read the input, so it is given
/// a scratch file, which is copied once all has gone well.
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

int main(int argc, char **argv) {
  PrecisionModelFlag model(llvm::cl::getGeneralCategory());
  auto importing = [&](auto import) {
    return [&model, import](const std::shared_ptr<llvm::SourceMgr> &source,
                            MLIRContext *context) {
      context->printOpOnDiagnostic(false);
      return OwningOpRef<Operation *>(import(*source, context, model));
    };
  };
  TranslateToMLIRRegistration fromStableHLO(
      "import-stablehlo", "StableHLO text to rp", importing(importStableHLO));
  TranslateToMLIRRegistration fromHLO("import-hlo", "XLA's HLO text to rp",
                                      importing(importHLO));
  TranslateRegistration toStableHLO(
      "export-stablehlo", "rp to StableHLO text",
      [&](const std::shared_ptr<llvm::SourceMgr> &source, raw_ostream &os,
          MLIRContext *context) {
        context->printOpOnDiagnostic(false);
        OwningOpRef<ModuleOp> module = importProgram(*source, context, model);
        return module ? exportStableHLO(*module, os) : failure();
      });
  llvm::Expected<LogicalResult> result = translate({argv, argv + argc});
  if (!result)
    llvm::WithColor::defaultErrorHandler(result.takeError());
  return !result || failed(*result);
}
