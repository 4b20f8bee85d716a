// A candidate: one way of rounding the program, or another model, which a study
// measures.

#include "Candidate.h"

#include "Digest.h"
#include "ModelRunner.h"

#include "llvm/ADT/STLForwardCompat.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

std::string nameOf(Candidate::Unrounded) { return "reference"; }
std::string nameOf(const Candidate::Ranges &) { return "ranges"; }
std::string nameOf(const Format &format) { return format.str(); }
std::string nameOf(const Accumulator &sum) { return "sums in " + sum.str(); }

std::string nameOf(const Candidate::SiteFormats &formats) {
  std::string text;
  for (const auto &[id, format] : formats)
    text += (id + " " + format.str() + " ").str();
  return "formats " + digestOf(text);
}

std::string nameOf(const Recipe &recipe) {
  std::string text;
  llvm::raw_string_ostream os(text);
  recipe.print(os);
  return "recipe " + digestOf(text);
}

std::string nameOf(const Candidate::Subset &subset) {
  return nameOf((*subset.recipes)[subset.recipe]) + " at " +
         digestOf(llvm::join(subset.ids, " "));
}

std::string nameOf(const Candidate::Harms &harms) {
  std::string choices;
  for (auto [number, choice] : llvm::enumerate(*harms.choices))
    choices += nameOf(choice) + (number == harms.base ? " as base, " : ", ");
  return (harms.isDivergence ? "divergences of " : "errors of ") +
         digestOf(choices);
}

std::string nameOf(const Candidate::Model &model) {
  return "model " + digestOf(model.runner->model.name) + " " + model.digest;
}

/// A function's name may change, and a digest of its code identifies it.
std::string nameOf(const Metric &metric) {
  if (metric.kind != Metric::Custom)
    return metric.name;
  return metric.function == 0 ? "metric"
                              : "metric " + std::to_string(metric.function);
}

} // namespace

Candidate::Candidate(Rounding given, ArrayRef<Metric> metrics,
                     BatchSet batchSet)
    : rounding(std::move(given)), metrics(metrics), batchSet(batchSet),
      programKey(
          std::visit([](const auto &each) { return nameOf(each); }, rounding)) {
  for (const Metric &metric : metrics)
    keys.push_back(programKey + ", " + nameOf(metric));
  if (metrics.empty())
    keys = {programKey};
  if (const auto *ranges = std::get_if<Ranges>(&rounding))
    extendKeys(" in " + ranges->format.str());
  if (batchSet != BatchSet::All)
    extendKeys(batchSet == BatchSet::Search ? ", searched" : ", held out");
}

void Candidate::extendKeys(StringRef suffix) {
  for (std::string &key : keys)
    key += suffix;
}

} // namespace rp
