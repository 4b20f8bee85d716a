#include "../common/Driver.h"

#include "Dialect/RP/Collectives.h"
#include "Execution/Files.h"
#include "Study/Reports.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <csignal>

using namespace rp;
namespace cl = llvm::cl;

namespace {

volatile std::sig_atomic_t interrupted = 0;

/// The first Ctrl-C ends the study with what it has; a second ends the process.
void onInterrupt(int) {
  interrupted = 1;
  std::signal(SIGINT, SIG_DFL);
}

constexpr StringLiteral eraseLine = "\r\033[K";

bool showProgress(StringRef stage, int64_t done, int64_t total) {
  constexpr int64_t width = 30;
  if (llvm::errs().is_displayed())
    llvm::errs() << llvm::formatv("{0}{1,-12}[{2,-30}] {3}/{4}", eraseLine,
                                  stage, std::string(width * done / total, '='),
                                  done, total);
  return !interrupted;
}

class Sweeper : public Driver {
public:
  LogicalResult run() {
    StudyOptions options;
    if (failed(readOptions(options)) || failed(readProgram()))
      return failure();
    std::string title = llvm::sys::path::filename(file).str();
    if (options.search && output.empty())
      output = (file == "-" ? "program" : llvm::sys::path::stem(file).str()) +
               ".mixed.mlir";
    std::vector<std::string> files = filesFor({json, html, output});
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
    FailureOr<SmallVector<Array>> arguments = readInputs();
    if (failed(arguments) || failed(report(world->share().takeError())))
      return failure();

    std::signal(SIGINT, onInterrupt);
    FailureOr<StudyResults> results =
        runStudy(*module, viewsOf(*arguments), options);
    if (llvm::errs().is_displayed())
      llvm::errs() << eraseLine;
    if (failed(results) || world->rank > 0)
      return results;

    if (json != "-" && html != "-" && output != "-") {
      const char *noColor = std::getenv("NO_COLOR");
      printText(llvm::outs(), *results,
                llvm::outs().is_displayed() && !world->isLaunched &&
                    !(noColor && *noColor));
      llvm::outs().flush();
    }
    auto write = [&](StringRef path, function_ref<void(raw_ostream &)> print) {
      return path.empty() || succeeded(report(writeFile(forRank(path), print)));
    };
    if (!write(json,
               [&](raw_ostream &os) { printJson(os, *results, title); }) ||
        !write(html,
               [&](raw_ostream &os) { printHtml(os, *results, title); }) ||
        (results->search && !write(output, [&](raw_ostream &os) {
           os << results->search->program;
         })))
      return failure();
    if (results->interrupted)
      return fail() << "interrupted; the results so far were written";
    if (results->searchMissed())
      return fail() << "the search found no program that keeps the error "
                       "within the tolerance";
    if (options.search)
      llvm::errs() << "The mixed-precision program is in " << output << ".\n";
    return success();
  }

private:
  /// Reads `FIRST:LAST` or one number.
  LogicalResult readRange(const cl::opt<std::string> &flag,
                          std::pair<int, int> limits,
                          std::vector<int> &widths) {
    auto [from, to] = StringRef(flag).split(':');
    auto [least, most] = limits;
    int first = 0, last = 0;
    if (from.getAsInteger(10, first) ||
        (StringRef(flag).contains(':') ? to : from).getAsInteger(10, last) ||
        first < least || first > last || last > most)
      return fail() << "--" << flag.ArgStr << " takes FIRST:LAST within "
                    << least << ":" << most << ", not '" << flag << "'";
    llvm::append_range(widths, llvm::seq(first, last + 1));
    return success();
  }

  LogicalResult readFormat(StringRef text, Format &format) {
    return report(Format::parse(text).moveInto(format));
  }

  LogicalResult readOptions(StudyOptions &options) {
    options.entry = entry;
    options.sites = sites;
    options.accumulate = accumulate;
    options.pipeline = pipelineOptions();
    options.proceed = showProgress;
    options.isInterrupted = [] { return interrupted != 0; };
    options.world = world.get();
    options.search = search.getNumOccurrences();
    options.tolerance = options.search ? search : tolerance;
    if (!options.search && !output.empty())
      return fail() << "--output takes the program that --search finds, and so "
                       "needs --search";
    if ((formats.empty() || exponent.getNumOccurrences() ||
         mantissa.getNumOccurrences()) &&
        (failed(readRange(exponent, exponentLimits, options.exponentBits)) ||
         failed(readRange(mantissa, mantissaLimits, options.mantissaBits))))
      return failure();
    for (const std::string &name : formats)
      if (failed(readFormat(name, options.formats.emplace_back())))
        return failure();
    if (sensitivity.getNumOccurrences() &&
        failed(readFormat(sensitivity, options.sensitivity.emplace())))
      return failure();
    return readFormat(options.sensitivity && !profile.getNumOccurrences()
                          ? sensitivity
                          : profile,
                      options.profile);
  }

  cl::opt<std::string> exponent{
      "exponent", cl::desc("The grid's exponent bits (default: 2:8)"),
      cl::init("2:8"), cl::cat(category)};
  cl::opt<std::string> mantissa{
      "mantissa", cl::desc("The grid's mantissa bits (default: 0:23)"),
      cl::init("0:23"), cl::cat(category)};
  cl::list<std::string> formats{"formats",
                                cl::desc("Formats to try; without --exponent "
                                         "or --mantissa, in place of the grid"),
                                cl::CommaSeparated, cl::cat(category)};
  cl::opt<double> tolerance{
      "tolerance",
      cl::desc("The relative error that the verdict allows (default: 0.01)"),
      cl::init(0.01), cl::cat(category)};
  cl::opt<std::string> sensitivity{
      "sensitivity",
      cl::desc("Rank the sites by the error when each alone is rounded"),
      cl::value_desc("format"), cl::cat(category)};
  cl::opt<std::string> profile{
      "profile",
      cl::desc("Count what overflows or vanishes in this format (default: that "
               "of --sensitivity, else f16)"),
      cl::value_desc("format"), cl::init("f16"), cl::cat(category)};
  cl::opt<double> search{
      "search",
      cl::desc("Find a format for each site, within this relative error"),
      cl::value_desc("tolerance"), cl::cat(category)};
  cl::opt<std::string> output{
      "output",
      cl::desc("Where the search's program goes (default: NAME.mixed.mlir)"),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> json{"json", cl::desc("Write the results as JSON"),
                            cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> html{"html", cl::desc("Write a report in one page"),
                            cl::value_desc("file"), cl::cat(category)};
};

} // namespace

int main(int argc, char **argv) {
  Sweeper sweeper;
  sweeper.parseCommandLine(argc, argv,
                           "Finds how narrow a program's numbers can be\n");
  return failed(sweeper.onEveryRank([&] { return sweeper.run(); }));
}
