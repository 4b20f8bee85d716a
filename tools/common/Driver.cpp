// Code shared by the tools that run a program.

#include "Driver.h"

#include "Version.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Arrays/Files.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Runtime/Distributed/Launch.h"
#include "rp/Support/Diagnostics.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace cl = llvm::cl;

namespace rp {

Driver::Driver(unsigned uses)
    : file(cl::Positional, cl::desc("<program>"), cl::cat(category)),
      inputs("input",
             cl::desc("Read the next arguments from a .npy, .npz or "
                      ".safetensors file, or from FILE:NAME"),
             cl::value_desc("file"), cl::cat(category)),
      castInputs("cast-inputs",
                 cl::desc("Convert inputs to their parameters' element types"),
                 cl::cat(category)),
      listsSites("list-sites",
                 cl::desc("Print each site's format and accumulator, and exit"),
                 cl::cat(category)),
      flags(OptionInfo::Import | OptionInfo::Compile | uses, category) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  loadStubDialects(&context);
  context.printOpOnDiagnostic(false);
  diagnostics.emplace(source, &context);
  placeless.emplace(&context, [this](Diagnostic &diagnostic) {
    if (firstError.empty() &&
        diagnostic.getSeverity() == DiagnosticSeverity::Error)
      firstError = describe(diagnostic);
    if (!isa<UnknownLoc>(diagnostic.getLocation()))
      return failure();
    llvm::WithColor::error() << diagnostic.str() + '\n';
    return success();
  });
}

LogicalResult Driver::parseCommandLine(int argc, char **argv,
                                       StringRef overview) {
  setVersionPrinter();
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, overview);
  return report(flags.read().moveInto(settings));
}

LogicalResult Driver::onEveryRank(function_ref<LogicalResult()> work) {
  if (failed(report(joinWorld().moveInto(world))))
    return failure();
  if (succeeded(work()))
    return report(world->share().takeError());
  world->announceFailure(firstError);
  return failure();
}

std::string Driver::forRank(StringRef path) const {
  return llvm::join(llvm::split(path, rankMarker), std::to_string(world->rank));
}

std::vector<std::string> Driver::filesFor(ArrayRef<std::string> paths) const {
  std::vector<std::string> files;
  for (StringRef path : paths)
    if (!path.empty() && writes(path))
      files.push_back(forRank(path));
  return files;
}

LogicalResult Driver::checkWritable(ArrayRef<std::string> files) {
  return success(llvm::all_of(files, [&](StringRef path) {
    return succeeded(report(rp::checkWritable(path)));
  }));
}

LogicalResult Driver::readProgram() {
  if (std::optional<int> threads = settings.threadCount()) {
    if (failed(report(checkThreadCount(*threads))))
      return failure();
    setThreadCount(*threads);
  }
  if (file.empty())
    return fail() << "no program was given; '-' is standard input";
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(file);
  if (!buffer)
    return report(llvm::createFileError(file, buffer.getError()));
  if (file == "-" && world->size > 1) {
    // mpirun gives standard input only to the first rank.
    auto texts = world->share((*buffer)->getBuffer());
    if (!texts)
      return report(texts.takeError());
    buffer = llvm::MemoryBuffer::getMemBufferCopy(
        texts->front(), (*buffer)->getBufferIdentifier());
  }
  source = llvm::SourceMgr();
  source.AddNewSourceBuffer(std::move(*buffer), SMLoc());
  return success();
}

OwningOpRef<ModuleOp> Driver::importProgram() {
  reader.reset();
  auto readShapes = [&](Region &body) -> FailureOr<SmallVector<Dims>> {
    parameters = parametersOf(body);
    if (failed(readInputFiles()))
      return failure();
    return llvm::map_to_vector(reader->arguments, [](const Array &array) {
      return Dims(array.type.getShape());
    });
  };
  OwningOpRef<ModuleOp> module = rp::importProgram(
      source, &context, settings.precisionModel, {settings.entry, readShapes});
  if (!module)
    return nullptr;
  FailureOr<FunctionType> type = selectEntry(*module, settings.entry);
  if (failed(type))
    return nullptr;
  Sizes sizes(*module);
  auto shown = [&](TypeRange types) {
    return llvm::map_to_vector(
        types, [&](Type each) -> Type { return sizes.withDynamicDims(each); });
  };
  entryType = type->clone(shown(type->getInputs()), shown(type->getResults()));
  auto function = module->lookupSymbol<func::FuncOp>(settings.entry);
  parameters = parametersOf(function.getBody());
  for (Parameter &parameter : parameters)
    parameter.type = sizes.withDynamicDims(parameter.type);
  hoistingAdvice = adviseOnHoistedConstants(function);
  return module;
}

LogicalResult Driver::write(StringRef path,
                            function_ref<void(raw_ostream &)> print) {
  return path.empty() ? success() : report(writeFile(forRank(path), print));
}

LogicalResult Driver::readInputFiles() {
  reader.emplace(parameters, castInputs ? convertArray : nullptr);
  for (const std::string &path : inputs)
    if (llvm::Error error = reader->read(forRank(path)))
      return fail() << "input " << reader->found << ": "
                    << llvm::toString(std::move(error)) << hoistingAdvice;
  return success();
}

FailureOr<SmallVector<Array>> Driver::readInputs(bool mayLack) {
  if (!reader && failed(readInputFiles()))
    return failure();
  if (reader->found > entryType.getNumInputs() ||
      (reader->found < entryType.getNumInputs() && !mayLack))
    return LogicalResult(fail()
                         << file << ": '" << settings.entry << "' expects "
                         << entryType.getNumInputs() << " inputs ("
                         << entryType.getInputs() << "), but found "
                         << reader->found << hoistingAdvice);
  return std::move(reader->arguments);
}

LogicalResult Driver::printSites() {
  if (failed(readProgram()))
    return failure();
  OwningOpRef<ModuleOp> module = importProgram();
  return failure(
      !module ||
      failed(listSites(*module, settings.rounding(),
                       world->rank == 0 ? llvm::outs() : llvm::nulls())));
}

OwningOpRef<ModuleOp> Driver::importRounded() {
  OwningOpRef<ModuleOp> module = importProgram();
  return module && succeeded(applyRoundings(*module, settings.rounding()))
             ? std::move(module)
             : nullptr;
}

} // namespace rp
