// rp-run: compiles a program and runs it.

#include "../common/Driver.h"

#include "rp/Arrays/Files.h"
#include "rp/Arrays/Npy.h"
#include "rp/Formats/Recipe.h"
#include "llvm/Support/FormatVariadic.h"

#include <chrono>

using namespace mlir;
using namespace rp;
namespace cl = llvm::cl;

namespace {

template <typename Work>
double millisecondsFor(Work work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(
             std::chrono::steady_clock::now() - start)
      .count();
}

class Runner : public Driver {
public:
  Runner() : Driver(OptionInfo::Round | OptionInfo::Run | OptionInfo::Repeat) {}
  LogicalResult run() {
    if (listFormats) {
      printFormatTable(llvm::outs());
      return success();
    }
    if (shownRecipe.getNumOccurrences()) {
      StringRef text;
      LogicalResult found =
          report(Recipe::builtInText(shownRecipe).moveInto(text));
      llvm::outs() << text;
      return found;
    }
    if (listsSites)
      return printSites();
    std::vector<std::string> files = filesFor(outputs);
    if (failed(checkWritable(files)) || failed(readProgram()))
      return failure();

    std::unique_ptr<Executable> executable;
    double compileTime = millisecondsFor([&] { executable = compile(); });
    if (!executable || failed(report(checkDistinct(files))))
      return failure();
    if (!outputs.empty() && outputs.size() != entryType.getNumResults())
      return fail() << file << ": '" << settings.entry << "' has "
                    << entryType.getNumResults() << " results ("
                    << entryType.getResults() << "), but found "
                    << outputs.size() << " outputs";
    FailureOr<SmallVector<Array>> arguments = readInputs();
    if (failed(arguments) ||
        failed(report(executable->setShapes(
            llvm::map_to_vector(*arguments, [](const Array &array) {
              return Dims(array.type.getShape());
            })))))
      return failure();
    FailureOr<SmallVector<Array>> results = executable->allocateResults();
    if (failed(results) || failed(report(world->share().takeError())))
      return failure();

    // The first call gives the results, and is a benchmark's warm-up.
    SmallVector<ArrayView> in = viewsOf(*arguments), out = viewsOf(*results);
    bool passed =
        succeeded(executable->run(in, out)) && succeeded(writeResults(out));
    std::vector<double> times;
    for (unsigned call = 0; call < benchmark && passed; ++call)
      times.push_back(millisecondsFor(
          [&] { passed = succeeded(executable->run(in, out)); }));
    if (!passed)
      return failure();
    if (benchmark > 0 && world->rank == 0) {
      llvm::sort(times);
      double median = (times[(benchmark - 1) / 2] + times[benchmark / 2]) / 2;
      llvm::outs() << llvm::formatv(
          "{{\"compile_ms\": {0:F3}, \"run_ms\": {1:F6}}\n", compileTime,
          median);
    }
    return success();
  }

private:
  std::unique_ptr<Executable> compile() {
    OwningOpRef<ModuleOp> module = importRounded();
    return module ? Executable::compile(*module, settings.entry,
                                        settings.pipeline(), *world)
                  : nullptr;
  }

  LogicalResult writeResults(ArrayRef<ArrayView> results) {
    if (outputs.empty())
      return printResults(results);
    // No file is replaced unless every rank has its results.
    if (failed(report(world->share().takeError())))
      return failure();
    for (auto [path, result] : llvm::zip_equal(outputs, results))
      if (writes(path) && failed(report(writeNpy(forRank(path), result))))
        return failure();
    return success();
  }

  /// The first rank prints for all ranks, so that their lines do not
  /// interleave.
  LogicalResult printResults(ArrayRef<ArrayView> results) {
    std::string text;
    llvm::raw_string_ostream kept(text);
    for (const ArrayView &result : results)
      result.print(world->size == 1 ? static_cast<raw_ostream &>(llvm::outs())
                                    : kept);
    auto texts = world->share(text);
    if (!texts)
      return report(texts.takeError());
    for (auto [rank, printed] : llvm::enumerate(*texts))
      if (world->rank == 0 && !printed.empty())
        llvm::outs() << "rank " << rank << ":\n" << printed;
    return success();
  }

  cl::list<std::string> outputs{
      "output",
      cl::desc("Write the next result to this file; without --output, results "
               "are printed"),
      cl::value_desc("file.npy"), cl::cat(category)};
  cl::opt<unsigned> benchmark{
      "benchmark",
      cl::desc("Warm up, call this many times, and print the times as JSON"),
      cl::cat(category)};
  cl::opt<std::string> shownRecipe{"show-recipe",
                                   cl::desc("Print a built-in recipe's file"),
                                   cl::value_desc("name"), cl::cat(category)};
  cl::opt<bool> listFormats{
      "list-formats", cl::desc("Print each named format's range and epsilon"),
      cl::cat(category)};
};

} // namespace

extern "C" int rpRunMain(int argc, char **argv) {
  Runner runner;
  return failed(runner.parseCommandLine(
             argc, argv,
             "Compiles and runs a StableHLO, HLO or rp program\n")) ||
         failed(runner.onEveryRank([&] { return runner.run(); }));
}
