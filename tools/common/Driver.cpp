#include "Driver.h"

#include "Execution/Npy.h"
#include "Transforms/Passes.h"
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
      inputs("input", cl::desc("The next argument"), cl::value_desc("file.npy"),
             cl::cat(category)),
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
                 cl::cat(category)) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  diagnostics.emplace(source, &context);
  placeless.emplace(&context, [](Diagnostic &diagnostic) {
    if (!isa<UnknownLoc>(diagnostic.getLocation()))
      return failure();
    llvm::WithColor::error() << diagnostic << '\n';
    return success();
  });
}

void Driver::parseCommandLine(int argc, char **argv, StringRef overview) {
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, overview);
}

LogicalResult Driver::readProgram() {
  constexpr int maxThreads = 1024;
  if (threads.getNumOccurrences()) {
    if (threads < 1 || threads > maxThreads)
      return fail() << "--threads must be from 1 to " << maxThreads << ", not "
                    << threads.getValue();
    setThreadCount(threads);
  }
  if (file.empty())
    return fail() << "no program was given; '-' is standard input";
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(file);
  if (!buffer)
    return report(llvm::createFileError(file, buffer.getError()));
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
  return module;
}

FailureOr<SmallVector<Array>> Driver::readInputs() {
  if (inputs.size() != entryType.getNumInputs())
    return LogicalResult(fail() << file << ": '" << entry << "' expects "
                                << entryType.getNumInputs() << " inputs ("
                                << entryType.getInputs() << "), but found "
                                << inputs.size());
  SmallVector<Array> arrays;
  for (auto [number, path, type] :
       llvm::enumerate(inputs, entryType.getInputs())) {
    llvm::Expected<Array> array = readNpy(path, cast<RankedTensorType>(type));
    if (!array)
      return LogicalResult(fail() << "input " << number << ": "
                                  << llvm::toString(array.takeError()));
    arrays.push_back(*array);
  }
  return arrays;
}

OwningOpRef<ModuleOp> RoundingDriver::importRounded() {
  PassManager passes(&context);
  passes.enableVerifier(verifyEach);
  if (round.getNumOccurrences()) {
    passes.addPass(createRoundPass({round, sites}));
  } else if (sites.getNumOccurrences()) {
    fail() << "--round-at needs --round, which says what to round to";
    return nullptr;
  }
  if (accumulate.getNumOccurrences())
    passes.addPass(createAccumulatePass({accumulate}));
  OwningOpRef<ModuleOp> module = importProgram();
  return module && succeeded(passes.run(*module)) ? std::move(module) : nullptr;
}

} // namespace rp
