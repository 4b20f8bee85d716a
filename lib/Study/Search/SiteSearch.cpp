// A greedy search. It starts from the most accurate format everywhere and
// narrows one site at a time, by bisection. Rounding errors add roughly in
// squares, and the cheapest assignment gives each site a share of the squared
// tolerance in proportion to its size; so each step may use that share, plus
// whatever earlier steps left over.

#include "SiteSearch.h"

#include "../Sweep/Verdict.h"

using namespace mlir;

namespace rp {

double meanBits(ArrayRef<SiteResult> sites, const Assignment &assignment) {
  double bits = 0, elements = 0;
  for (auto [site, format] : llvm::zip_equal(sites, assignment)) {
    auto count = static_cast<double>(site.elements),
         own = static_cast<double>(site.bits);
    bits += count * (format ? std::min(bitsPerValue(*format), own) : own);
    elements += count;
  }
  return bits / std::max(elements, 1.0);
}

std::optional<Assignment> searchFormats(
    const StudyResults &results,
    function_ref<std::optional<Difference>(const Assignment &)> measure) {
  const StudyOptions &options = results.options;
  ArrayRef<SiteResult> sites = results.sites;
  const FormatResult *narrowest =
      narrowestOf(results, [&](const Difference &difference) {
        return difference.isWithin(options.tolerance);
      });
  if (!narrowest)
    return std::nullopt;
  auto accuracy = [](const FormatResult &result) {
    return std::pair(result.difference.judged(), -bitsPerValue(result.format));
  };
  const FormatResult &start =
      *std::ranges::min_element(results.formats, {}, accuracy);
  std::vector<Format> named = options.formats;
  std::ranges::sort(named, {}, [](const Format &format) {
    return std::pair(bitsPerValue(format), format.str());
  });

  // Small sites go first, so that what they leave over goes to the large ones.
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
    double allowed = std::min(
        options.tolerance,
        std::sqrt(std::lerp(std::pow(start.difference.judged(), 2),
                            std::pow(options.tolerance, 2), done / total)));
    auto adopt = [&](const Format &format) {
      Assignment tried = assignment;
      tried[site] = format;
      std::optional<Difference> difference = measure(tried);
      if (!difference || !difference->isWithin(allowed))
        return false;
      assignment = std::move(tried);
      return true;
    };
    // The last format that bisection adopts is the narrowest that passed.
    auto narrow = [&](ArrayRef<int> widths, int FloatLayout::*field) {
      FloatLayout layout = assignment[site]->layout;
      (void)llvm::partition_point(
          widths.take_while([&](int bits) { return bits < layout.*field; }),
          [&](int bits) {
            layout.*field = bits;
            return !adopt(Format::reducePrecision(layout.exponentBits,
                                                  layout.mantissaBits));
          });
    };
    if (start.inGrid) {
      narrow(options.mantissaBits, &FloatLayout::mantissaBits);
      narrow(options.exponentBits, &FloatLayout::exponentBits);
    }
    for (const Format &format : named)
      if (bitsPerValue(format) >= bitsPerValue(*assignment[site]) ||
          adopt(format))
        break;
  }

  Assignment uniform(sites.size(), narrowest->format);
  return meanBits(sites, uniform) <= meanBits(sites, assignment) ? uniform
                                                                 : assignment;
}

} // namespace rp
