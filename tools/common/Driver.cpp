#include "Driver.h"

#include "Distributed/Launch.h"
#include "Execution/Files.h"
#include "Support/Diagnostics.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/WithColor.h"

namespace cl = llvm::cl;

namespace rp {

namespace {

/// Takes a flag's name from the LLVM library, which has a flag of its own by
/// it.
StringRef reclaimed(StringRef name) {
  if (cl::Option *taken = cl::getRegisteredOptions().lookup(name))
    taken->removeArgument();
  return name;
}

} // namespace

PrecisionModelFlag::PrecisionModelFlag(cl::OptionCategory &category)
    : opt("precision-model", cl::desc("What the program's precision tags mean"),
          cl::cat(category), cl::init(PrecisionModel::CPU),
          cl::values(clEnumValN(PrecisionModel::CPU, "cpu",
                                "f32 for every tag (default)"),
                     clEnumValN(PrecisionModel::TPU, "tpu",
                                "1, 3 or 6 products of bf16"),
                     clEnumValN(PrecisionModel::GPU, "gpu",
                                "tf32, or f32 for HIGHEST"))) {}

Driver::Driver()
    : file(cl::Positional, cl::desc("<program>"), cl::cat(category)),
      entry("entry", cl::desc("The function to run"), cl::init("main"),
            cl::cat(category)),
      sites("round-at",
            cl::desc("Where to round: a comma-separated union of all, inputs, "
                     "contractions, existing, op:NAME and loc:REGEX"),
            cl::value_desc("sites"), cl::init("all"), cl::cat(category)),
      accumulate(
          "accumulate",
          cl::desc("Round the running sums of dots, convolutions and sums"),
          cl::value_desc("format"), cl::cat(category)),
      cpu("cpu", cl::desc("Generate code for this CPU instead of the host"),
          cl::value_desc("name"), cl::cat(category)),
      inputs("input",
             cl::desc("The next arguments: a .npy, .npz or .safetensors file, "
                      "or FILE:NAME"),
             cl::value_desc("file"), cl::cat(category)),
      model(category),
      seed("seed", cl::desc("The seed of stochastic roundings"),
           cl::cat(category)),
      threads(
          reclaimed("threads"),
          cl::desc("How many threads to run on; by default one for each core"),
          cl::cat(category)),
      optimize("optimize", cl::desc("Simplify and fuse (default: true)"),
               cl::init(true), cl::cat(category)),
      verifyEach("verify-each", cl::desc("Verify the IR after each pass"),
                 cl::cat(category)),
      castInputs("cast-inputs",
                 cl::desc("Convert inputs to their parameters' element types"),
                 cl::cat(category)) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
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

void Driver::parseCommandLine(int argc, char **argv, StringRef overview) {
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, overview);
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
  if (threads.getNumOccurrences()) {
    if (failed(report(checkThreadCount(threads))))
      return failure();
    setThreadCount(threads);
  }
  if (file.empty())
    return fail() << "no program was given; '-' is standard input";
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(file);
  if (!buffer)
    return report(llvm::createFileError(file, buffer.getError()));
  if (file == "-" && world->size > 1) {
    // mpirun gives standard input to the first rank alone.
    auto texts = world->share((*buffer)->getBuffer());
    if (!texts)
      return report(texts.takeError());
    buffer = llvm::MemoryBuffer::getMemBufferCopy(
        texts->front(), (*buffer)->getBufferIdentifier());
  }
  source.AddNewSourceBuffer(std::move(*buffer), SMLoc());
  return success();
}

OwningOpRef<ModuleOp> Driver::importProgram() {
  OwningOpRef<ModuleOp> module = rp::importProgram(source, &context, model);
  if (!module)
    return nullptr;
  FailureOr<FunctionType> type = selectEntry(*module, entry);
  if (failed(type))
    return nullptr;
  entryType = *type;
  auto function = module->lookupSymbol<func::FuncOp>(entry);
  parameters = parametersOf(function.getBody());
  hoistingAdvice = adviseOnHoistedConstants(function);
  return module;
}

FailureOr<SmallVector<Array>> Driver::readInputs() {
  ArgumentReader reader(parameters, castInputs);
  for (const std::string &path : inputs)
    if (llvm::Error error = reader.read(forRank(path)))
      return LogicalResult(fail() << "input " << reader.found << ": "
                                  << llvm::toString(std::move(error))
                                  << hoistingAdvice);
  if (reader.found != entryType.getNumInputs())
    return LogicalResult(fail() << file << ": '" << entry << "' expects "
                                << entryType.getNumInputs() << " inputs ("
                                << entryType.getInputs() << "), but found "
                                << reader.found << hoistingAdvice);
  return std::move(reader.arguments);
}

OwningOpRef<ModuleOp> RoundingDriver::importRounded() {
  auto given = [](const cl::opt<std::string> &flag) {
    return flag.getNumOccurrences() ? std::optional(flag.getValue())
                                    : std::nullopt;
  };
  OwningOpRef<ModuleOp> module = importProgram();
  return module &&
                 succeeded(applyRoundings(
                     *module, {given(round), given(sites), given(accumulate)}))
             ? std::move(module)
             : nullptr;
}

} // namespace rp
