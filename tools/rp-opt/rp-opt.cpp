// rp-opt: runs rp's passes and MLIR's.

#include "rp/Arrays/Files.h"
#include "rp/Import/Import.h"
#include "rp/Pipelines/Pipelines.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace {

/// The file as MLIR's parser can take it, or null after an error.
std::unique_ptr<llvm::MemoryBuffer> readInput(StringRef path) {
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(path, &error);
  if (!file)
    llvm::WithColor::error() << error << '\n';
  if (!file || isBytecode(*file) || file->getBuffer().trim().empty())
    return file;
  std::string name = file->getBufferIdentifier().str();
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(std::move(file), SMLoc());
  MLIRContext context(MLIRContext::Threading::DISABLED);
  SourceMgrDiagnosticHandler handler(source, &context);
  FailureOr<StringRef> text = rp::programText(source, &context);
  return failed(text) ? nullptr
                      : llvm::MemoryBuffer::getMemBufferCopy(*text, name);
}

} // namespace

int main(int argc, char **argv) {
  llvm::InitLLVM initialized(argc, argv);
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllPasses();
  rp::registerDialects(registry);
  rp::registerPasses();
  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "Runs rp's passes and MLIR's\n", registry);
  auto config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return failed(MlirOptMain(
        llvm::outs(), llvm::MemoryBuffer::getMemBuffer(""), registry, config));

  std::unique_ptr<llvm::MemoryBuffer> input = readInput(inputPath);
  if (!input)
    return 1;
  if (outputPath == "-")
    return failed(
        MlirOptMain(llvm::outs(), std::move(input), registry, config));

  // The output is held back, so that a failure leaves an old file whole.
  std::string output;
  llvm::raw_string_ostream held(output);
  if (failed(MlirOptMain(held, std::move(input), registry, config)))
    return 1;
  if (llvm::Error error =
          rp::writeFile(outputPath, [&](raw_ostream &os) { os << output; })) {
    llvm::WithColor::defaultErrorHandler(std::move(error));
    return 1;
  }
}
