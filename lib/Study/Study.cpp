#include "Experiment.h"

#include "mlir/Parser/Parser.h"

namespace rp {
namespace {

/// The innermost place in the user's source, and the outermost name.
SiteResult describe(const Site &site) {
  SiteResult result;
  result.op = site.describe();
  result.elements = countOf(site.value);
  result.bits = bitsOf(elementOf(site.value));
  bool sourceIsNamed = false;
  site.getLoc()->walk([&](Location part) {
    auto name = dyn_cast<NameLoc>(part);
    if (name && result.name.empty())
      result.name = name.getName().str();
    // A framework puts its source line under a name; a bare one is the program
    // text's.
    if (auto file = part->findInstanceOf<FileLineColRange>();
        file && !sourceIsNamed && (name || result.source.empty()) &&
        !file.getFilename().getValue().contains("site-packages")) {
      result.source =
          (file.getFilename().getValue() + ":" + Twine(file.getStartLine()))
              .str();
      sourceIsNamed = static_cast<bool>(name);
    }
    return WalkResult::advance();
  });
  return result;
}

class Study {
public:
  Study(Experiment &experiment, StudyResults &results, MLIRContext *context)
      : experiment(experiment), results(results), options(results.options),
        context(context) {}

  LogicalResult run() {
    for (const Site &site : experiment.getSites())
      results.sites.push_back(describe(site));
    sweep();
    results.verdict = judge(results);
    profile();
    if (options.sensitivity)
      roundEachAlone(*options.sensitivity);
    if (options.search)
      search();
    return failure(hasFailed);
  }

private:
  bool proceed(StringRef stage, int64_t done, int64_t total) {
    results.interrupted |=
        options.proceed && !options.proceed(stage, done, total);
    return !results.interrupted && !hasFailed;
  }

  std::optional<Difference> checked(FailureOr<Difference> difference) {
    hasFailed |= failed(difference);
    return difference;
  }

  std::optional<Difference> measure(const Assignment &assignment,
                                    StringRef stage, int64_t done,
                                    int64_t total) {
    return proceed(stage, done, total) ? checked(experiment.measure(assignment))
                                       : std::nullopt;
  }

  void sweep() {
    std::vector<FormatResult> pending;
    for (int exponent : options.exponentBits)
      for (int mantissa : options.mantissaBits)
        pending.push_back(
            {Format::reducePrecision(exponent, mantissa), {}, /*inGrid=*/true});
    for (const Format &format : options.formats)
      pending.push_back({format, {}});
    for (FormatResult &result : pending) {
      std::optional<Difference> difference =
          measure(Assignment(results.sites.size(), result.format), "formats",
                  std::ssize(results.formats), std::ssize(pending));
      if (!difference)
        return;
      result.difference = *difference;
      results.formats.push_back(result);
    }
  }

  void profile() {
    if (!proceed("ranges", 0, 1))
      return;
    FailureOr<std::vector<RangeProfile>> ranges =
        experiment.profile(options.profile);
    hasFailed = failed(ranges);
    if (!hasFailed)
      for (auto [site, range] : llvm::zip_equal(results.sites, *ranges))
        site.range = range;
  }

  void roundEachAlone(const Format &format) {
    for (auto [number, site] : llvm::enumerate(results.sites)) {
      Assignment assignment(results.sites.size());
      assignment[number] = format;
      site.alone =
          measure(assignment, "sensitivity", static_cast<int64_t>(number),
                  std::ssize(results.sites));
    }
  }

  void search() {
    constexpr int64_t usualRunsPerSite = 8;
    SearchResult found;
    std::optional<Assignment> assignment =
        searchFormats(results, [&](const Assignment &tried) {
          ++found.runs;
          return measure(tried, "search", found.runs,
                         std::max(found.runs, usualRunsPerSite *
                                                  std::ssize(results.sites)));
        });
    if (!assignment || hasFailed)
      return;

    // What is checked is the text that the user gets.
    OwningOpRef<ModuleOp> program = experiment.programFor(*assignment);
    llvm::raw_string_ostream text(found.program);
    if (program)
      program->print(text, OpPrintingFlags().enableDebugInfo());
    std::optional<Difference> difference = checked(experiment.measure(
        parseSourceString<ModuleOp>(found.program, context)));
    if (!difference)
      return;
    found.difference = *difference;
    found.meanBits = meanBits(results.sites, *assignment);
    for (auto [site, format] : llvm::zip_equal(results.sites, *assignment))
      site.chosen = format;
    results.search = std::move(found);
  }

  Experiment &experiment;
  StudyResults &results;
  const StudyOptions &options;
  MLIRContext *context;
  bool hasFailed = false;
};

} // namespace

double bitsPerValue(const Format &format) {
  constexpr double scaleBits = 8;
  if (!format.isBlock())
    return format.layout.width();
  return (format.scaling == Scaling::MXInteger ? 8 : format.layout.width()) +
         scaleBits / format.blockSize();
}

const FormatResult *StudyResults::cell(int exponentBits,
                                       int mantissaBits) const {
  std::string name = Format::reducePrecision(exponentBits, mantissaBits).name;
  auto found = llvm::find_if(formats, [&](const FormatResult &result) {
    return result.inGrid && result.format.name == name;
  });
  return found == formats.end() ? nullptr : &*found;
}

std::vector<size_t> StudyResults::ranking() const {
  std::vector<size_t> order;
  for (auto [number, site] : llvm::enumerate(sites))
    if (site.alone)
      order.push_back(number);
  llvm::sort(order, [&](size_t a, size_t b) {
    return std::pair(-sites[a].alone->error, a) <
           std::pair(-sites[b].alone->error, b);
  });
  return order;
}

FailureOr<StudyResults> runStudy(ModuleOp module, ArrayRef<ArrayView> inputs,
                                 const StudyOptions &options) {
  std::unique_ptr<Experiment> experiment =
      Experiment::create(module, inputs, options);
  StudyResults results;
  results.options = options;
  if (!experiment ||
      failed(Study(*experiment, results, module.getContext()).run()))
    return failure();
  return results;
}

} // namespace rp
