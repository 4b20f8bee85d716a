// What can be read from a study's results.

#include "rp/Study/Study.h"

using namespace mlir;

namespace rp {

double bitsPerValue(const Format &format) {
  // A scale for a whole row or tensor weighs next to nothing.
  if (!format.isBlock() || format.blockSize() == 0 ||
      (format.scaling == Scaling::Group && format.scale.isFixed()))
    return format.bits();
  double scaleBits =
      format.scaling != Scaling::Group || format.scale.isCeiled ? 8 : 32;
  if (format.scale.hasZeroPoint)
    scaleBits += format.bits();
  return format.bits() + scaleBits / format.blockSize();
}

StringRef nameOf(Standing standing) {
  // In the order of `Standing`.
  constexpr StringLiteral names[] = {"within", "beyond", "inconclusive"};
  return names[static_cast<int>(standing)];
}

const OutputError *Difference::worstOutput() const {
  return outputs.empty()
             ? nullptr
             : &*std::ranges::max_element(outputs, {}, &OutputError::error);
}

double Difference::judged() const {
  return metric            ? metric->distance
         : outputs.empty() ? error
                           : worstOutput()->error;
}

const FormatResult *StudyResults::cell(int exponentBits,
                                       int mantissaBits) const {
  std::string name = Format::reducePrecision(exponentBits, mantissaBits).name;
  auto found = llvm::find_if(formats, [&](const FormatResult &result) {
    return result.inGrid && result.format.name == name;
  });
  return found == formats.end() ? nullptr : &*found;
}

bool StudyResults::searchMissed() const {
  return options.search && !interrupted &&
         !(search && search->difference.isWithin(options.tolerance));
}

const AccumulatorResult *StudyResults::unit(int fractionBits,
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
    return std::pair(-sites[number].alone->judged(), number);
  });
  return order;
}

std::vector<Format> StudyResults::recipeFormats() const {
  std::vector<Format> found;
  for (const Recipe &recipe :
       llvm::concat<const Recipe>(options.recipes, options.choices))
    for (const Recipe::Rule &rule : recipe.rules)
      if (Recipe::Choice format = rule.round.value_or(std::nullopt);
          format && !llvm::is_contained(found, *format))
        found.push_back(*format);
  return found;
}

} // namespace rp
