// A greedy search for a format for each site. It starts with the most accurate
// format everywhere, and narrows one site at a time by binary search. Squared
// rounding errors roughly add up, and the cheapest assignment gives each site a
// share of the squared tolerance in proportion to its size. So each step may
// use that share, plus whatever the earlier steps left unused.

#include "SiteSearch.h"

using namespace mlir;

namespace rp {

namespace {

/// A format for each site.
using Assignment = std::vector<Format>;

double meanBits(ArrayRef<SiteResult> sites, const Assignment &assignment) {
  double bits = 0, elements = 0;
  for (auto [site, format] : llvm::zip_equal(sites, assignment)) {
    auto count = static_cast<double>(site.elements),
         own = static_cast<double>(site.bits);
    bits += count * std::min(bitsPerValue(format), own);
    elements += count;
  }
  return bits / std::max(elements, 1.0);
}

/// Finds a cheap assignment within the tolerance, if there is one. `measure`
/// returns nothing once the study must end.
std::optional<Assignment> findAssignment(
    const StudyResults &results,
    function_ref<std::optional<Difference>(const Assignment &)> measure) {
  const StudyOptions &options = results.options;
  ArrayRef<SiteResult> sites = results.sites;
  const FormatResult *narrowest =
      results.narrowestFormat([&](const Difference &difference) {
        return difference.isWithin(options.objective.tolerance);
      });
  if (!narrowest)
    return std::nullopt;
  auto accuracy = [](const FormatResult &result) {
    return std::pair(result.difference.objectiveError(),
                     -bitsPerValue(result.format));
  };
  const FormatResult &start =
      *std::ranges::min_element(results.formats, {}, accuracy);
  std::vector<Format> named = options.formatSweep.named;
  std::ranges::sort(named, {}, [](const Format &format) {
    return std::pair(bitsPerValue(format), format.str());
  });

  // Small sites go first, so that the large ones can use what is left of the
  // tolerance.
  auto order = llvm::to_vector(llvm::seq(sites.size()));
  std::ranges::sort(order, {}, [&](size_t site) {
    return std::pair(sites[site].elements, site);
  });
  double total = 0, done = 0;
  for (const SiteResult &site : sites)
    total += static_cast<double>(site.elements) + 1;

  Assignment assignment(sites.size(), start.format);
  for (size_t site : order) {
    done += static_cast<double>(sites[site].elements) + 1;
    double allowed =
        std::min(options.objective.tolerance,
                 std::sqrt(std::lerp(
                     std::pow(start.difference.objectiveError(), 2),
                     std::pow(options.objective.tolerance, 2), done / total)));
    auto adopt = [&](const Format &format) {
      Assignment tried = assignment;
      tried[site] = format;
      std::optional<Difference> difference = measure(tried);
      if (!difference || !difference->isWithin(allowed))
        return false;
      assignment = std::move(tried);
      return true;
    };
    // The last format that the binary search adopts is the narrowest that
    // passed.
    auto narrow = [&](ArrayRef<int> widths, int FloatLayout::*field) {
      FloatLayout layout = assignment[site].layout;
      (void)llvm::partition_point(
          widths.take_while([&](int bits) { return bits < layout.*field; }),
          [&](int bits) {
            layout.*field = bits;
            return !adopt(Format::reducePrecision(layout.exponentBits,
                                                  layout.mantissaBits));
          });
    };
    if (start.inGrid) {
      narrow(options.formatSweep.mantissaBits, &FloatLayout::mantissaBits);
      narrow(options.formatSweep.exponentBits, &FloatLayout::exponentBits);
    }
    for (const Format &format : named)
      if (bitsPerValue(format) >= bitsPerValue(assignment[site]) ||
          adopt(format))
        break;
  }

  Assignment uniform(sites.size(), narrowest->format);
  return meanBits(sites, uniform) <= meanBits(sites, assignment) ? uniform
                                                                 : assignment;
}

} // namespace

FailureOr<std::optional<SearchResult>>
searchSites(Runner &runner, const WeightSizes &sizes,
            const StudyResults &results) {
  constexpr int64_t usualRunsPerSite = 8;
  ArrayRef<Metric> metrics = results.options.objective.metrics;
  auto withIds = [&](const Assignment &assignment) {
    Candidate::SiteFormats formats;
    for (auto [id, format] : llvm::zip_equal(runner.siteIds, assignment))
      formats.emplace_back(id, format);
    return formats;
  };
  SearchResult found;
  bool hasFailed = false;
  auto measure = [&](const Candidate &candidate) {
    hasFailed =
        hasFailed ||
        failed(runner.run("search", candidate, found.runs,
                          usualRunsPerSite * std::ssize(runner.siteIds)));
    return hasFailed || runner.isInterrupted ? std::nullopt
                                             : runner.differenceOf(candidate);
  };
  std::optional<Assignment> assignment =
      findAssignment(results, [&](const Assignment &tried) {
        ++found.runs;
        return measure(Candidate(withIds(tried), metrics.take_front()));
      });

  // The reported error is that of the very program that the user gets, which
  // has its formats compiled in.
  std::optional<Difference> difference;
  if (assignment) {
    Candidate written(withIds(*assignment), metrics);
    written.extendKeys(", written");
    written.hasStaticFormats = true;
    difference = measure(written);
  }
  if (hasFailed)
    return failure();
  if (!difference)
    return std::optional<SearchResult>();
  llvm::raw_string_ostream text(found.program);
  runner.firstProgram->programFor(withIds(*assignment))
      ->print(text, OpPrintingFlags().enableDebugInfo());
  found.difference = *difference;
  found.meanBits = meanBits(results.sites, *assignment);
  found.weightBytes =
      sizes.bytesWith(runner.firstProgram->sites,
                      [&](size_t site) { return &(*assignment)[site]; });
  found.siteFormats = std::move(*assignment);
  return std::optional(std::move(found));
}

} // namespace rp
