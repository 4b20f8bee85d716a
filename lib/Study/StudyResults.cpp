// What can be read from a study's results.

#include "rp/Study/StudyResults.h"

using namespace mlir;

namespace rp {

const FormatResult *StudyResults::formatCell(int exponentBits,
                                             int mantissaBits) const {
  std::string name = Format::reducePrecision(exponentBits, mantissaBits).name;
  auto found = llvm::find_if(formats, [&](const FormatResult &result) {
    return result.inGrid && result.format.name == name;
  });
  return found == formats.end() ? nullptr : &*found;
}

const FormatResult *StudyResults::narrowestFormat(
    function_ref<bool(const Difference &)> passes) const {
  const FormatResult *best = nullptr;
  auto key = [](const FormatResult &result) {
    return std::pair(bitsPerValue(result.format),
                     result.difference.objectiveError());
  };
  for (const FormatResult &result : formats)
    if (passes(result.difference) && (!best || key(result) < key(*best)))
      best = &result;
  return best;
}

bool StudyResults::searchMissed() const {
  return options.searchesByTolerance() && !interrupted &&
         !(search && search->difference.isWithin(options.objective.tolerance));
}

const AccumulatorResult *StudyResults::tensorCoreCell(int fractionBits,
                                                      int promote) const {
  auto found = llvm::find_if(accumulators, [&](const AccumulatorResult &each) {
    const TensorCore *core = each.accumulator.core();
    return each.inGrid && core->fraction == fractionBits &&
           core->promote == promote;
  });
  return found == accumulators.end() ? nullptr : &*found;
}

std::vector<size_t> StudyResults::ranking() const {
  std::vector<size_t> order;
  for (auto [number, site] : llvm::enumerate(sites))
    if (site.alone)
      order.push_back(number);
  std::ranges::sort(order, {}, [&](size_t number) {
    return std::pair(-sites[number].alone->objectiveError(), number);
  });
  return order;
}

std::vector<Format> StudyResults::recipeFormats() const {
  std::vector<Format> found;
  for (const Recipe &recipe : options.allRecipes())
    for (const Recipe::Rule &rule : recipe.rules)
      if (Recipe::Choice format = rule.round.value_or(std::nullopt);
          format && !llvm::is_contained(found, *format))
        found.push_back(*format);
  return found;
}

} // namespace rp
