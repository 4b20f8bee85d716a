// rp-sweep: finds how narrow a program's numbers can be.

#include "../common/Driver.h"
#include "../common/ReportFlags.h"
#include "FileBatches.h"

#include "rp/Arrays/Files.h"
#include "rp/Dialect/RP/Collectives.h"
#include "rp/Reports/Reports.h"
#include "rp/Sites/Weights.h"
#include "rp/Study/Study.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <csignal>

using namespace mlir;
using namespace rp;
namespace cl = llvm::cl;

namespace {

volatile std::sig_atomic_t interrupted = 0;

/// The first Ctrl-C or SIGTERM ends the study with the results so far. A second
/// one ends the process.
void onInterrupt(int signal) {
  interrupted = 1;
  std::signal(signal, SIG_DFL);
}

constexpr StringLiteral eraseLine = "\r\033[K";

class Sweeper : public Driver {
public:
  Sweeper() : Driver(OptionInfo::Run | OptionInfo::Study | OptionInfo::Data) {}
  LogicalResult run() {
    if (listsSites)
      return printSites();
    StudyOptions options;
    if (failed(readOptions(options)) || failed(readProgram()))
      return failure();
    if (options.hasSearch() && output.empty())
      output =
          (file == "-" ? "program" : llvm::sys::path::stem(file).str()) +
          (options.layerChoices().empty() ? ".mixed.mlir" : ".recipe.yaml");
    std::vector<std::string> files =
        filesFor({reports.json, reports.html, output, configuration,
                  resume == reports.json ? "" : resume.getValue()});
    if (world->rank == 0 &&
        (failed(checkWritable(files)) || failed(report(checkDistinct(files)))))
      return failure();
    OwningOpRef<ModuleOp> module = importProgram();
    if (!module)
      return failure();
    if (world->size > 1 && llvm::any_of(inputs, isPerRank) &&
        !hasCollectives(*module))
      return fail()
             << "the program has no collective, so the ranks divide its runs "
                "and must all read the same inputs; remove {rank} from --input";
    FailureOr<StudyResults> results = study(*module, options);
    if (failed(results) || world->rank > 0)
      return results;
    return writeAll(*results);
  }

private:
  FailureOr<StudyResults> study(ModuleOp module, const StudyOptions &options) {
    FailureOr<SmallVector<Array>> arguments =
        readInputs(/*mayLack=*/!batches.empty());
    if (failed(arguments) ||
        failed(markWeights(module, options.program.weightArgnums,
                           options.program.weightArgnames)))
      return failure();
    std::vector<std::string> paths;
    for (const std::string &path : batches)
      paths.push_back(forRank(path));
    FileBatches files(module, options, *arguments, paths, castInputs);

    std::signal(SIGINT, onInterrupt);
    std::signal(SIGTERM, onInterrupt);
    FailureOr<StudyResults> results =
        paths.empty() ? runStudy(module, viewsOf(*arguments), options)
                      : runStudy(files, options);
    if (llvm::errs().is_displayed())
      llvm::errs() << eraseLine;
    return results;
  }

  LogicalResult writeJson(StringRef path, const StudyResults &results) {
    return write(path, [&](raw_ostream &os) {
      printJson(os, results, llvm::sys::path::filename(file));
    });
  }

  LogicalResult writeFound(const SearchResult &search) {
    const std::optional<LayerSearchResult> &found = search.layerSearch;
    if (failed(write(output, [&](raw_ostream &os) {
          os << search.program;
          if (found)
            found->recipe.print(os);
        })))
      return failure();
    if (configuration.empty())
      return success();
    if (found->configuration.empty())
      return fail() << "compressed-tensors cannot express this recipe: "
                    << found->whyNoConfiguration;
    return write(configuration,
                 [&](raw_ostream &os) { os << found->configuration << '\n'; });
  }

  LogicalResult writeAll(const StudyResults &results) {
    if (!reports.usesStandardOutput() && output != "-" &&
        configuration != "-") {
      const char *noColor = std::getenv("NO_COLOR");
      printText(llvm::outs(), results,
                llvm::outs().is_displayed() && !world->isLaunched &&
                    !(noColor && *noColor));
      llvm::outs().flush();
    }
    if (failed(writeJson(reports.json, results)) ||
        failed(writeJson(resume, results)) ||
        failed(write(reports.html,
                     [&](raw_ostream &os) {
                       printHtml(os, results, llvm::sys::path::filename(file));
                     })) ||
        (results.search && failed(writeFound(*results.search))))
      return failure();
    if (results.interrupted)
      return fail() << "interrupted; the results so far were written";
    if (results.searchMissed())
      return fail() << "the search found no program that keeps the error "
                       "within the tolerance";
    if (results.search)
      llvm::errs() << (results.search->layerSearch
                           ? "The recipe"
                           : "The mixed-precision program")
                   << " was written to " << output << ".\n";
    return success();
  }

  LogicalResult readOptions(StudyOptions &options) {
    if (failed(report(StudyOptions::from(settings).moveInto(options))))
      return failure();
    options.control.onProgress = [bar = ProgressBar()](StringRef stage,
                                                       int64_t done,
                                                       int64_t total) mutable {
      if (llvm::errs().is_displayed())
        llvm::errs() << (eraseLine + bar.line(stage, done, total)).str();
      return !interrupted;
    };
    options.control.checkpoint = [this](const StudyResults &results) {
      return writeJson(resume, results);
    };
    options.control.isInterrupted = [] { return interrupted != 0; };
    options.control.world = world.get();
    if (!options.hasSearch() && !output.empty())
      return fail() << "--output names the file for the result of a search, so "
                       "it needs --search, --bits or --weight-bytes";
    if (options.layerChoices().empty() && !configuration.empty())
      return fail() << "--compressed-tensors exports the result of a search by "
                       "layer, so it needs --choice";
    if (world->rank > 0 || !llvm::sys::fs::exists(forRank(resume)))
      return success();
    auto earlier = llvm::MemoryBuffer::getFile(forRank(resume));
    if (!earlier)
      return report(llvm::createFileError(resume, earlier.getError()));
    options.control.resume = (*earlier)->getBuffer();
    return success();
  }

  cl::list<std::string> batches{
      "batch",
      cl::desc(
          "A file with one batch's arguments; repeat the flag for each batch"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> resume{
      "resume",
      cl::desc("Save the study to this JSON file every minute, and continue "
               "from the file if it exists"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> output{"output",
                              cl::desc("Write the program or recipe that "
                                       "--search finds to this file (default: "
                                       "NAME.mixed.mlir or NAME.recipe.yaml)"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> configuration{
      "compressed-tensors",
      cl::desc("Write the recipe that --search finds as a compressed-tensors "
               "configuration"),
      cl::value_desc("file"), cl::cat(category)};
  ReportFlags reports{category};
};

} // namespace

extern "C" int rpSweepMain(int argc, char **argv) {
  Sweeper sweeper;
  return failed(sweeper.parseCommandLine(
             argc, argv,
             "Measures a program's accuracy in narrower number formats\n")) ||
         failed(sweeper.onEveryRank([&] { return sweeper.run(); }));
}
