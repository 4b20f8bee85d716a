#include "Execution/Files.h"
#include "Import/Import.h"
#include "Pipelines/Pipelines.h"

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
std::unique_ptr<llvm::MemoryBuffer>
screen(std::unique_ptr<llvm::MemoryBuffer> file) {
  if (isBytecode(*file) || file->getBuffer().trim().empty())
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

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputPath, &error);
  if (input)
    input = screen(std::move(input));
  else
    llvm::WithColor::error() << error << '\n';
  // The output is held back, so that a failure leaves an old file whole.
  std::string output;
  llvm::raw_string_ostream os(output);
  if (!input)
    return 1;
  bool passed = succeeded(MlirOptMain(
      outputPath == "-" ? static_cast<raw_ostream &>(llvm::outs()) : os,
      std::move(input), registry, config));
  if (!passed || outputPath == "-")
    return !passed;
  if (llvm::Error failure = rp::writeFile(
          outputPath, [&](raw_ostream &file) { file << output; })) {
    llvm::WithColor::error() << llvm::toString(std::move(failure)) << '\n';
    return 1;
  }
}
