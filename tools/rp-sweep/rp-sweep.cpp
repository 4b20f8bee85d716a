// rp-sweep: finds how narrow a program's numbers can be.

#include "../common/Driver.h"
#include "FileBatches.h"

#include "rp/Arrays/Files.h"
#include "rp/Dialect/RP/Collectives.h"
#include "rp/Reports/Reports.h"
#include "rp/Sites/Weights.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <csignal>

using namespace mlir;
using namespace rp;
namespace cl = llvm::cl;

namespace {

volatile std::sig_atomic_t interrupted = 0;

/// The first Ctrl-C or SIGTERM ends the study with what it has; a second ends
/// the process.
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
    if (options.search && output.empty())
      output = (file == "-" ? "program" : llvm::sys::path::stem(file).str()) +
               (options.choices.empty() ? ".mixed.mlir" : ".recipe.yaml");
    std::vector<std::string> files =
        filesFor({json, html, output, configuration,
                  resume == json ? "" : resume.getValue()});
    if (world->rank == 0 &&
        (failed(checkWritable(files)) || failed(report(checkDistinct(files)))))
      return failure();
    OwningOpRef<ModuleOp> module = importProgram();
    if (!module)
      return failure();
    if (world->size > 1 && llvm::any_of(inputs, isPerRank) &&
        !hasCollectives(*module))
      return fail()
             << "the program has no collective, so the ranks share its runs "
                "and need the same inputs; {rank} would give each its own";
    FailureOr<StudyResults> results = study(*module, options);
    if (failed(results) || world->rank > 0)
      return results;
    return writeAll(*results);
  }

private:
  FailureOr<StudyResults> study(ModuleOp module, const StudyOptions &options) {
    FailureOr<SmallVector<Array>> arguments =
        readInputs(/*mayLack=*/!batches.empty());
    if (failed(arguments) || failed(markWeights(module, options.weightArgnums,
                                                options.weightArgnames)))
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
    const std::optional<Deployment> &found = search.deployment;
    if (failed(write(output, [&](raw_ostream &os) {
          os << search.program;
          if (found)
            found->recipe.print(os);
        })))
      return failure();
    if (configuration.empty())
      return success();
    if (found->configuration.empty())
      return fail() << "compressed-tensors cannot say this recipe: "
                    << found->whyNoConfiguration;
    return write(configuration,
                 [&](raw_ostream &os) { os << found->configuration << '\n'; });
  }

  LogicalResult writeAll(const StudyResults &results) {
    if (json != "-" && html != "-" && output != "-" && configuration != "-") {
      const char *noColor = std::getenv("NO_COLOR");
      printText(llvm::outs(), results,
                llvm::outs().is_displayed() && !world->isLaunched &&
                    !(noColor && *noColor));
      llvm::outs().flush();
    }
    if (failed(writeJson(json, results)) ||
        failed(writeJson(resume, results)) ||
        failed(write(html,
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
      llvm::errs() << (results.search->deployment
                           ? "The recipe"
                           : "The mixed-precision program")
                   << " is in " << output << ".\n";
    return success();
  }

  LogicalResult readOptions(StudyOptions &options) {
    if (failed(report(StudyOptions::from(settings).moveInto(options))))
      return failure();
    options.proceed = [bar = ProgressBar()](StringRef stage, int64_t done,
                                            int64_t total) mutable {
      if (llvm::errs().is_displayed())
        llvm::errs() << (eraseLine + bar.line(stage, done, total)).str();
      return !interrupted;
    };
    options.checkpoint = [this](const StudyResults &results) {
      return writeJson(resume, results);
    };
    options.isInterrupted = [] { return interrupted != 0; };
    options.world = world.get();
    if (!options.search && !output.empty())
      return fail() << "--output takes the program that --search finds, and so "
                       "needs --search";
    if (options.choices.empty() && !configuration.empty())
      return fail() << "--compressed-tensors takes the recipe that --search "
                       "finds, and so needs --choice";
    if (world->rank > 0 || !llvm::sys::fs::exists(forRank(resume)))
      return success();
    auto earlier = llvm::MemoryBuffer::getFile(forRank(resume));
    if (!earlier)
      return report(llvm::createFileError(resume, earlier.getError()));
    options.resume = (*earlier)->getBuffer();
    return success();
  }

  cl::list<std::string> batches{
      "batch",
      cl::desc("A file with one batch's arguments; give it for each batch"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> resume{"resume",
                              cl::desc("The study's JSON, which is taken up if "
                                       "it exists, and written every minute"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> output{
      "output",
      cl::desc("Where the search's program or recipe goes (default: "
               "NAME.mixed.mlir or NAME.recipe.yaml)"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> configuration{
      "compressed-tensors",
      cl::desc("Write that recipe as a configuration of compressed-tensors"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> json{"json", cl::desc("Write the results as JSON"),
                            cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> html{"html", cl::desc("Write a report in one page"),
                            cl::value_desc("file"), cl::cat(category)};
};

} // namespace

int main(int argc, char **argv) {
  Sweeper sweeper;
  return failed(sweeper.parseCommandLine(
             argc, argv, "Finds how narrow a program's numbers can be\n")) ||
         failed(sweeper.onEveryRank([&] { return sweeper.run(); }));
}
