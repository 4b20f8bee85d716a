// What a study's results say, in sentences.

#include "Verdict.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

/// One bit less of mantissa doubles the error; a cliff is a step far steeper.
constexpr double cliffFactor = 8;

/// The errors along one edge of the grid, narrowest first.
struct Edge {
  std::vector<int> widths;
  std::vector<double> errors;

  /// The fewest bits from which on every width is within the tolerance.
  std::optional<int> needed(double tolerance) const {
    size_t first = errors.size();
    while (first > 0 && errors[first - 1] <= tolerance)
      --first;
    return first < errors.size() ? std::optional(widths[first]) : std::nullopt;
  }

  /// The widest width below which the error leaps to beyond the tolerance.
  std::optional<int> cliff(double tolerance) const {
    for (size_t i = errors.size(); i-- > 1;)
      if (errors[i - 1] > tolerance && errors[i - 1] > cliffFactor * errors[i])
        return widths[i];
    return std::nullopt;
  }

  double errorAt(int width) const {
    return errors[llvm::find(widths, width) - widths.begin()];
  }
};

/// Which need rules out the common formats: first those of 16 bits, where f16
/// has the least range and bf16 the least mantissa, and then those of 8 bits.
std::string limitOf(int exponentBits, int mantissaBits) {
  for (auto [exponent, mantissa] : {std::pair{5, 7}, {4, 2}}) {
    bool range = exponentBits > exponent, precision = mantissaBits > mantissa;
    if (range || precision)
      return range && precision ? "both" : range ? "range" : "mantissa";
  }
  return "neither";
}

std::string describeCliff(StringRef kind, const Edge &edge,
                          std::optional<int> cliff) {
  if (!cliff)
    return formatv("There is no cliff along the {0} bits.", kind);
  return formatv(
      "There is a cliff below {0} {1} bits: the error goes from {2} to {3}.",
      *cliff, kind, errorText(edge.errorAt(*cliff)),
      errorText(edge.errorAt(*cliff - 1)));
}

/// The sentences after this one go by the estimates alone.
template <typename Results>
void warnOfGrid(const Results &results, Verdict &verdict) {
  if (int64_t count = llvm::count_if(results, [](const auto &each) {
        return each.inGrid &&
               each.difference.standing == Standing::Inconclusive;
      }))
    verdict.sentences.push_back(
        formatv("{0} cells of the grid are inconclusive, so what follows is an "
                "estimate that more batches may change.",
                count));
}

void judgeGrid(const StudyResults &results, Verdict &verdict) {
  const StudyOptions &options = results.options;
  warnOfGrid(results.formats, verdict);
  Edge range{options.exponentBits, {}}, mantissa{options.mantissaBits, {}};
  for (int bits : range.widths)
    range.errors.push_back(
        results.cell(bits, mantissa.widths.back())->difference.judged());
  for (int bits : mantissa.widths)
    mantissa.errors.push_back(
        results.cell(range.widths.back(), bits)->difference.judged());
  verdict.exponentBits = range.needed(options.tolerance);
  verdict.mantissaBits = mantissa.needed(options.tolerance);
  verdict.exponentCliff = range.cliff(options.tolerance);
  verdict.mantissaCliff = mantissa.cliff(options.tolerance);

  if (verdict.exponentBits && verdict.mantissaBits) {
    verdict.limit = limitOf(*verdict.exponentBits, *verdict.mantissaBits);
    StringRef opening = verdict.limit == "range"      ? "Range is the limit"
                        : verdict.limit == "mantissa" ? "Mantissa is the limit"
                        : verdict.limit == "both"
                            ? "Both range and mantissa are limits"
                            : "Neither range nor mantissa rules out 8 bits";
    verdict.sentences.push_back(formatv(
        "{0}: the program needs {1} exponent bits and {2} mantissa bits.",
        opening, *verdict.exponentBits, *verdict.mantissaBits));
  } else {
    // If more mantissa still helps at the widest corner, it is what is lacking.
    ArrayRef<double> last = ArrayRef(mantissa.errors).take_back(4);
    verdict.limit = last.back() < last.front() / 1.5 ? "mantissa" : "range";
    verdict.sentences.push_back(
        formatv("The limit is {0}: the grid's widest format still lacks it.",
                verdict.limit));
  }
  verdict.sentences.push_back(
      describeCliff("exponent", range, verdict.exponentCliff));
  verdict.sentences.push_back(
      describeCliff("mantissa", mantissa, verdict.mantissaCliff));
}

/// Such as "a relative error of 0.01" or "2% of the reference's perplexity".
std::string boundText(const StudyOptions &options,
                      const StudyResults &results) {
  if (!results.reference || options.metric == Metric::SQNR)
    return "a relative error of " + numberText(options.tolerance);
  return formatv("{0} of the reference's {1}",
                 results.reference->reference == 0
                     ? numberText(options.tolerance)
                     : numberText(100 * options.tolerance) + "%",
                 options.metricName());
}

/// Such as "The recipe fp8 has ..., which is within 2% of ...".
std::string describeOutcome(StringRef kind, StringRef name,
                            const Difference &difference,
                            const StudyResults &results) {
  return formatv("The {0} {1} has {2}, which is {3}.", kind, name,
                 outcomeText(difference, results.options),
                 standingText(difference, results));
}

void judgeAccumulators(const StudyResults &results, Verdict &verdict) {
  const StudyOptions &options = results.options;
  std::string bound = boundText(options, results);
  warnOfGrid(results.accumulators, verdict);
  for (int promote : options.promotions) {
    Edge edge{options.fractionBits, {}};
    for (int bits : edge.widths)
      if (const AccumulatorResult *cell = results.unit(bits, promote))
        edge.errors.push_back(cell->difference.judged());
    std::optional<int> &needed = verdict.fractionBits.emplace_back();
    if (edge.errors.empty() || edge.errors.size() < edge.widths.size())
      continue;
    needed = edge.needed(options.tolerance);
    std::string when =
        promote ? formatv("With promotion every {0} products", promote).str()
                : "With no promotion";
    verdict.sentences.push_back(
        needed ? formatv("{0}, {1} bits{2} keep within {3}.", when, *needed,
                         needed == edge.widths.front() ? ", the fewest tried,"
                                                       : "",
                         bound)
                     .str()
               : formatv("{0}, even {1} bits are not within {2}.", when,
                         edge.widths.back(), bound)
                     .str());
  }
  for (const auto &[accumulator, difference, inGrid] : results.accumulators)
    if (!inGrid)
      verdict.sentences.push_back(describeOutcome(
          "accumulator", accumulator.str(), difference, results));
  if (!options.base.rules.empty())
    verdict.sentences.emplace_back(
        "The recipe rounds the reference too, so these figures are those of "
        "the sums alone.");
}

} // namespace

std::string outcomeText(const Difference &difference,
                        const StudyOptions &options) {
  if (const std::optional<MetricResult> &metric = difference.metric)
    return formatv("{0} {1} against {2}{3}", options.metricName(),
                   numberText(metric->value), numberText(metric->reference),
                   metric->interval && metric->greatestDistance > 0
                       ? " (95% interval " +
                             numberText(metric->interval->first) + " to " +
                             numberText(metric->interval->second) + ")"
                       : "");
  std::string text = "an error of " + errorText(difference.judged());
  const OutputError *worst = difference.worstOutput();
  if (worst && (worst->updates || difference.outputs.size() > 1))
    text += (worst->updates ? " in the change of " : " in ") + worst->name;
  return text;
}

std::string standingText(const Difference &difference,
                         const StudyResults &results) {
  std::string bound = boundText(results.options, results);
  if (difference.standing != Standing::Inconclusive)
    return (nameOf(*difference.standing) + " " + bound).str();
  if (!difference.metric->interval)
    return "inconclusive: one example or batch gives no interval, so give two "
           "at least";
  return "inconclusive for a tolerance of " + bound +
         (difference.batchesNeeded
              ? ": about " + std::to_string(*difference.batchesNeeded) +
                    " such batches would settle it"
              : "");
}

const FormatResult *narrowestOf(const StudyResults &results,
                                function_ref<bool(const Difference &)> passes) {
  const FormatResult *best = nullptr;
  auto key = [](const FormatResult &result) {
    return std::pair(bitsPerValue(result.format), result.difference.judged());
  };
  for (const FormatResult &result : results.formats)
    if (passes(result.difference) && (!best || key(result) < key(*best)))
      best = &result;
  return best;
}

std::string numberText(double value) {
  return formatv("{0}", llvm::format("%.4g", value));
}

std::string errorText(double error) {
  if (error == 0 || !std::isfinite(error))
    return error == 0 ? "0" : "not finite";
  return formatv("{0}", llvm::format("%.1e", error));
}

Verdict judge(const StudyResults &results) {
  const StudyOptions &options = results.options;
  Verdict verdict;
  if (!options.accumulators.empty()) {
    judgeAccumulators(results, verdict);
    return verdict;
  }
  auto narrowest = [&](Standing standing) {
    return narrowestOf(results, [&](const Difference &difference) {
      return difference.standing == standing;
    });
  };
  const FormatResult *best = narrowest(Standing::Within),
                     *open = narrowest(Standing::Inconclusive);
  if (best) {
    verdict.narrowest = best->format;
    verdict.sentences.push_back(
        formatv("The narrowest format within {0} is {1}: {2} bits, with {3}.",
                boundText(options, results), best->format.str(),
                numberText(bitsPerValue(best->format)),
                outcomeText(best->difference, options)));
  } else if (!open && (!results.formats.empty() || results.recipes.empty())) {
    verdict.sentences.push_back(
        results.reference
            ? "No format that was tried is within " +
                  boundText(options, results) + "."
            : "No format that was tried keeps the relative error within " +
                  numberText(options.tolerance) + ".");
  }
  if (open &&
      (!best || bitsPerValue(open->format) < bitsPerValue(best->format)))
    verdict.sentences.push_back(describeOutcome("format", open->format.str(),
                                                open->difference, results));
  for (const RecipeResult &recipe : results.recipes)
    verdict.sentences.push_back(
        describeOutcome("recipe", recipe.name, recipe.difference, results));
  if (!options.exponentBits.empty() && !options.mantissaBits.empty() &&
      llvm::count_if(results.formats, std::mem_fn(&FormatResult::inGrid)) ==
          std::ssize(options.exponentBits) * std::ssize(options.mantissaBits))
    judgeGrid(results, verdict);
  if (results.roundsWeights)
    verdict.sentences.emplace_back("Weights were rounded to nearest; a method "
                                   "that fits them to data, such "
                                   "as GPTQ, may lose less.");
  return verdict;
}

} // namespace rp
