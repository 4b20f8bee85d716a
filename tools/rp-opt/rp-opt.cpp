// rp-opt: runs rp's passes and MLIR's.

#include "../common/Version.h"

#include "rp/Arrays/Files.h"
#include "rp/Dialect/RP/Marks.h"
#include "rp/Import/Import.h"
#include "rp/Pipelines/Options.h"
#include "rp/Transforms/Passes.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace {

/// Reads the file in a form that MLIR's parser accepts. Returns null after an
/// error.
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

/// Whether the text has a StableHLO, CHLO or MHLO op outside a comment.
bool hasForeignOps(StringRef text) {
  return text.contains("hlo.") &&
         llvm::Regex(
             R"x(^([^/]|/[^/])*(^|[ =])"?(stablehlo|chlo|mhlo)\.[a-z])x",
             llvm::Regex::Newline)
             .match(text);
}

/// Converts StableHLO ops to `rp` ops, and copies names and marks from
/// locations into attributes, so that the program keeps its meaning when it is
/// printed without locations. Returns null after an error.
std::unique_ptr<llvm::MemoryBuffer>
asRP(std::unique_ptr<llvm::MemoryBuffer> file, const DialectRegistry &registry,
     const MlirOptMainConfig &config) {
  StringRef text = file->getBuffer();
  bool isForeign = !isBytecode(*file) &&
                   (hasForeignOps(text) || text.contains(rp::importedAttrName));
  if (!isForeign && !isBytecode(*file) && !text.contains("loc("))
    return file;
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(*file), SMLoc());
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects(config.shouldAllowUnregisteredDialects());
  context.printOpOnDiagnostic(false);
  OwningOpRef<ModuleOp> module;
  if (isForeign) {
    SourceMgrDiagnosticHandler handler(source, &context);
    module = rp::importStableHLO(source, &context, rp::PrecisionModel::CPU);
    if (!module)
      return nullptr;
  } else {
    // MlirOptMain parses the file again, and reports any error then.
    ScopedDiagnosticHandler quiet(&context, [](Diagnostic &) {});
    module = parseSourceFile<ModuleOp>(source, &context);
    if (!module || !rp::pinLocations(*module))
      return file;
  }
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  if (failed(writeBytecodeToFile(*module, os)))
    return nullptr;
  return llvm::MemoryBuffer::getMemBufferCopy(
      bytes, file->getBufferIdentifier() + " (imported)");
}

/// The same recipe flags as in the other tools. Here they add an `--rp-round`
/// before the other passes.
class RecipeFlags {
public:
  void addTo(MlirOptMainConfig &config) const {
    if (recipe.empty() && !listsSites)
      return;
    rp::RoundPassOptions options{
        .recipe = recipe,
        .weightArgnums = {numbers.begin(), numbers.end()},
        .weightArgnames = {names.begin(), names.end()},
        .listSites = listsSites};
    config.setPassPipelineSetupFn(
        [options, others = config](PassManager &passes) -> LogicalResult {
          passes.addPass(rp::createRoundPass(options));
          Pass *first = &*passes.begin();
          if (failed(others.setupPassPipeline(passes)))
            return failure();
          if (!passes.empty() && &*passes.begin() == first)
            return success();
          return emitError(UnknownLoc::get(passes.getContext()),
                           "--pass-pipeline cannot be combined with --recipe "
                           "or --list-sites; put rp-round{recipe=...} in it");
        });
  }

private:
  static cl::desc helpOf(StringRef name) {
    return {rp::OptionInfo::helpOf(name)};
  }

  cl::opt<std::string> recipe{"recipe", helpOf("recipe")};
  cl::list<int> numbers{"weight-argnums", helpOf("weight-argnums"),
                        cl::CommaSeparated};
  cl::list<std::string> names{"weight-argnames", helpOf("weight-argnames"),
                              cl::CommaSeparated};
  cl::opt<bool> listsSites{
      "list-sites",
      cl::desc("Print each site's format and accumulator instead of rounding")};
};

} // namespace

extern "C" int rpOptMain(int argc, char **argv) {
  llvm::InitLLVM initialized(argc, argv);
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllPasses();
  rp::registerDialects(registry);
  rp::registerPasses();
  rp::setVersionPrinter();
  RecipeFlags recipeFlags;
  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "Runs rp's passes and MLIR's\n", registry);
  auto config = MlirOptMainConfig::createFromCLOptions();
  recipeFlags.addTo(config);
  if (config.shouldShowDialects() || config.shouldListPasses())
    return failed(MlirOptMain(
        llvm::outs(), llvm::MemoryBuffer::getMemBuffer(""), registry, config));

  std::unique_ptr<llvm::MemoryBuffer> input = readInput(inputPath);
  if (input)
    input = asRP(std::move(input), registry, config);
  if (!input)
    return 1;
  if (outputPath == "-")
    return failed(
        MlirOptMain(llvm::outs(), std::move(input), registry, config));

  // Buffer the output, so that a failure leaves an existing file intact.
  std::string output;
  llvm::raw_string_ostream held(output);
  if (failed(MlirOptMain(held, std::move(input), registry, config)))
    return 1;
  if (llvm::Error error =
          rp::writeFile(outputPath, [&](raw_ostream &os) { os << output; })) {
    llvm::WithColor::defaultErrorHandler(std::move(error));
    return 1;
  }
  return 0;
}
