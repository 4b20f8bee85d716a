// The tables and sentences that the text report and the HTML report share.

#include "Presentation.h"

#include "rp/Reports/Reports.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

std::string figureText(const Difference &difference, double figure) {
  return difference.gaveUp ? "gave up" : errorText(figure);
}

/// Names the first few runs that were stopped. The result is empty if none was.
std::string describeEndlessRuns(const StudyResults &results) {
  constexpr size_t mostNamed = 6;
  std::vector<std::string> runs;
  for (const FormatResult &result : results.formats)
    if (result.difference.gaveUp)
      runs.push_back(result.format.str());
  for (auto [number, site] : llvm::enumerate(results.sites))
    if (site.alone && site.alone->gaveUp)
      runs.push_back("site " + std::to_string(number) + " by itself");
  if (runs.empty())
    return "";
  return llvm::formatv(
      "The study gave up on {0}{1}: a loop ran more than {2} times as many "
      "iterations as in the reference, and might never have ended.",
      llvm::join(ArrayRef(runs).take_front(mostNamed), ", "),
      runs.size() > mostNamed
          ? " and " + std::to_string(runs.size() - mostNamed) + " more"
          : "",
      loopFactor);
}

Table siteTable(std::string title, std::initializer_list<std::string> columns) {
  Table table{std::move(title), {"site", "op", "name", "source"}, {}, 4};
  llvm::append_range(table.header, columns);
  return table;
}

void addSite(Table &table, const StudyResults &results, size_t number,
             std::initializer_list<std::string> cells) {
  const SiteResult &site = results.sites[number];
  table.rows.push_back(
      {std::to_string(number), site.op, site.name, site.source});
  llvm::append_range(table.rows.back(), cells);
  table.indices.push_back(number);
}

std::vector<std::string> describeSearch(const StudyResults &results) {
  const SearchResult &search = *results.search;
  const std::optional<LayerSearchResult> &found = search.layerSearch;
  auto outcome = [&](const Difference &difference) {
    return outcomeText(difference, results.options.objective) + ", which is " +
           statusText(difference, results);
  };
  if (!found)
    return {llvm::formatv(
        "In {0} runs, the search chose a format for each site, with {1:F1} "
        "bits per value on average. The resulting program has {2}.",
        search.runs, search.meanBits, outcome(search.difference))};
  std::vector<std::string> sentences{llvm::formatv(
      "In {0} runs, the search chose a recipe for each layer, with {1:F2} bits "
      "per {2} on average. The resulting model has {3}.",
      search.runs, found->bitsPerWeight.value_or(search.meanBits),
      found->bitsPerWeight ? "weight" : "value", outcome(search.difference))};
  if (!found->heldOut)
    sentences.emplace_back("There was only one batch, so the result was not "
                           "checked on held-out data.");
  else
    sentences.push_back(llvm::formatv(
        "On the {0} of {1} batches that were held out from the search, the "
        "model has {2}.{3}",
        found->heldOutBatches, results.batches, outcome(*found->heldOut),
        found->wasWidened
            ? " The search's first result exceeded the tolerance once those "
              "batches were included, so some layers were given more bits."
            : ""));
  if (found->configuration.empty())
    sentences.push_back("compressed-tensors cannot express this recipe: " +
                        found->whyNoConfiguration + ".");
  return sentences;
}

} // namespace

std::string printed(const char *format, double value) {
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format(format, value);
  return text;
}

std::string shareText(int64_t part, int64_t whole) {
  double percent = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return part == 0        ? "0"
         : percent < 0.05 ? "<0.1%"
                          : printed("%.1f%%", percent);
}

std::string layerText(StringRef layer) {
  return layer.empty() ? "(model)" : layer.str();
}

std::string promotionText(int promote) {
  return promote ? "promote=" + std::to_string(promote) : "no promotion";
}

std::string objectiveName(const StudyResults &results) {
  if (!results.reference || results.options.objective.metric == Metric::SQNR)
    return "relative error";
  return (results.reference->reference == 0 ? "change in "
                                            : "relative change in ") +
         results.options.objective.metricName();
}

std::string masksSentence(ArrayRef<MaskResult> masks) {
  const MaskResult &first = masks.front();
  StringRef place = first.source.empty() ? first.name : first.source;
  return llvm::formatv(
      "The program contains masks ({0}{1}{2}). They are not counted as "
      "overflows, and are rounded only if you add \"masks\" to round_at or to "
      "a recipe.",
      numberText(first.value), place.empty() ? "" : (" at " + place).str(),
      masks.size() > 1 ? ", and " + std::to_string(masks.size() - 1) + " more"
                       : "");
}

ArrayRef<Format> chosenFormats(const StudyResults &results) {
  return results.search ? ArrayRef(results.search->siteFormats)
                        : ArrayRef<Format>();
}

std::vector<NamedResult> namedResults(const StudyResults &results) {
  std::vector<NamedResult> named;
  for (const auto &[format, difference, inGrid] : results.formats)
    if (!inGrid)
      named.push_back({format.str(), bitsPerValue(format), {}, &difference});
  for (const RecipeResult &recipe : results.recipes)
    named.push_back(
        {recipe.name, recipe.bits, recipe.bitsPerWeight, &recipe.difference});
  for (const auto &[accumulator, difference, inGrid] : results.accumulators)
    if (!inGrid)
      named.push_back({accumulator.str(), {}, {}, &difference});
  if (const auto &search = results.search; search && search->layerSearch) {
    // A search's mean counts the activations that it leaves unrounded, and a
    // recipe's mean does not, so only the bits per weight are comparable.
    std::optional<double> perWeight = search->layerSearch->bitsPerWeight;
    named.push_back({"search",
                     perWeight ? std::nullopt : std::optional(search->meanBits),
                     perWeight, &search->difference});
  }
  return named;
}

std::string cellText(double error) {
  if (error == 0 || !std::isfinite(error))
    return error == 0 ? "0" : "inf";
  std::string text = printed("%.0e", error);
  return text.substr(0, 2) + std::to_string(std::stoi(text.substr(2)));
}

Color colorOf(double error, double tolerance) {
  if (!std::isfinite(error))
    return {190, 186, 184};
  bool within = error <= tolerance;
  double decades =
      error == 0 ? HUGE_VAL : std::abs(std::log10(error / tolerance));
  double depth = std::min(decades / (within ? 5 : 2), 1.0);
  auto mix = [&](int near, int far) {
    return static_cast<int>(std::lerp(near, far, depth));
  };
  return within ? Color{mix(214, 96), mix(232, 164), mix(246, 220)}
                : Color{mix(253, 238), mix(220, 120), mix(180, 80)};
}

Table namedResultTable(const StudyResults &results) {
  std::vector<NamedResult> named = namedResults(results);
  bool listsAccumulators = !results.accumulators.empty();
  Table table{listsAccumulators         ? "Accumulators"
              : results.recipes.empty() ? "Named formats"
                                        : "Named formats and recipes",
              {listsAccumulators ? "accumulator" : "format"},
              {},
              1};
  for (const NamedResult &each : named)
    table.rows.push_back({each.name});
  // A column with nothing in it is left out.
  auto column = [&](std::string title, auto cellOf) {
    auto cells =
        llvm::map_to_vector(named, [&](const NamedResult &each) -> std::string {
          return cellOf(each, *each.difference);
        });
    if (llvm::all_of(cells, std::mem_fn(&std::string::empty)))
      return;
    table.header.push_back(std::move(title));
    for (auto [row, cell] : llvm::zip_equal(table.rows, cells))
      row.push_back(cell.empty() ? "-" : cell);
  };
  column("bits", [](auto &each, auto &) {
    return each.bits ? numberText(*each.bits) : "";
  });
  column("bits per weight", [](auto &each, auto &) {
    return each.bitsPerWeight ? numberText(*each.bitsPerWeight) : "";
  });
  column(results.options.objective.metricName(), [](auto &, auto &found) {
    return found.metric ? numberText(found.metric->value) : "";
  });
  column("95% interval", [](auto &, auto &found) {
    auto interval = found.metric ? found.metric->interval : std::nullopt;
    return interval ? numberText(interval->first) + " to " +
                          numberText(interval->second)
                    : "";
  });
  column("error",
         [](auto &, auto &found) { return figureText(found, found.error); });
  column("worst output", [](auto &, auto &found) {
    const OutputError *worst = found.worstOutput();
    return worst && (worst->updates || found.outputs.size() > 1)
               ? errorText(worst->error)
               : "";
  });
  if (!results.reference) {
    column("largest error", [](auto &, auto &found) {
      return figureText(found, found.largestError);
    });
  }
  column("not finite",
         [](auto &, auto &found) { return std::to_string(found.nonFinite); });
  column("top-1 agreement", [](auto &, auto &found) {
    return found.topAgreement ? printed("%.1f%%", 100 * *found.topAgreement)
                              : "";
  });
  return table;
}

Table tensorCoreTable(const StudyResults &results) {
  const StudyOptions &options = results.options;
  Table table{"Tensor cores, by " + objectiveName(results) +
                  "; * marks those within " +
                  numberText(options.objective.tolerance),
              {"fraction bits"},
              {},
              1};
  for (int promote : options.accumulatorSweep.promotions)
    table.header.push_back(promotionText(promote));
  for (int bits : options.accumulatorSweep.fractionBits) {
    table.rows.push_back({std::to_string(bits)});
    for (int promote : options.accumulatorSweep.promotions) {
      const AccumulatorResult *cell = results.tensorCoreCell(bits, promote);
      table.rows.back().push_back(
          !cell ? "-"
                : (cell->difference.status == ToleranceStatus::Within ? "* "
                                                                      : "") +
                      figureText(cell->difference,
                                 cell->difference.objectiveError()));
    }
  }
  return table;
}

Table outputTable(const StudyResults &results) {
  constexpr size_t mostColumns = 8;
  std::vector<NamedResult> named = namedResults(results);
  llvm::erase_if(
      named, [](const NamedResult &each) { return each.difference->gaveUp; });
  named.resize(std::min(named.size(), mostColumns));
  if (named.empty() || named.front().difference->outputs.size() < 2)
    return {};
  ArrayRef<OutputError> outputs = named.front().difference->outputs;
  Table table{"Error of each output", {"output", "relative to"}, {}, 2};
  for (const NamedResult &each : named)
    table.header.push_back(each.name);
  auto order = llvm::to_vector(llvm::seq(outputs.size()));
  auto errorsAt = [&](size_t number) {
    return llvm::map_to_vector(named, [&](const NamedResult &each) {
      ArrayRef<OutputError> own = each.difference->outputs;
      return number < own.size() ? own[number].error : HUGE_VAL;
    });
  };
  std::ranges::sort(order, {}, [&](size_t number) {
    return std::pair(-std::ranges::max(errorsAt(number)), number);
  });
  for (size_t number : order) {
    table.rows.push_back({outputs[number].name,
                          outputs[number].updates ? "its change" : "itself"});
    llvm::append_range(table.rows.back(),
                       llvm::map_range(errorsAt(number), errorText));
  }
  return table;
}

Table layerSensitivityTable(const StudyResults &results) {
  if (!results.options.sensitivity)
    return {};
  Table table{"Error when only one layer is rounded to " +
                  results.options.sensitivity->format.str(),
              {"layer", "sites", objectiveName(results)},
              {},
              1};
  for (auto [number, layer] : llvm::enumerate(results.layers))
    if (number > 0 && layer.alone && layer.children.empty())
      table.indices.push_back(number);
  std::ranges::sort(table.indices, {}, [&](size_t number) {
    return std::pair(-results.layers[number].alone->objectiveError(), number);
  });
  for (size_t number : table.indices) {
    const LayerNode &layer = results.layers[number];
    table.rows.push_back(
        {layer.name, std::to_string(layer.allSites.size()),
         figureText(*layer.alone, layer.alone->objectiveError())});
  }
  return table;
}

Table sensitivityTable(const StudyResults &results) {
  if (!results.options.sensitivity)
    return {};
  Table table = siteTable("Error when only one site is rounded to " +
                              results.options.sensitivity->format.str(),
                          {objectiveName(results)});
  for (size_t number : results.ranking()) {
    const Difference &alone = *results.sites[number].alone;
    addSite(table, results, number,
            {figureText(alone, alone.objectiveError())});
  }
  return table;
}

Table rangeTable(const StudyResults &results) {
  Table table =
      siteTable("Range of each site, and the share of its values that " +
                    results.options.ranges.format.str() + " loses",
                {"smallest", "largest", "overflow", "underflow"});
  std::vector<size_t> order;
  for (auto [number, site] : llvm::enumerate(results.sites))
    if (site.range.largest > 0)
      order.push_back(number);
  std::ranges::sort(order, {}, [&](size_t number) {
    const RangeProfile &range = results.sites[number].range;
    auto values = static_cast<double>(range.values);
    return std::tuple(static_cast<double>(-range.overflowed) / values,
                      static_cast<double>(-range.vanished) / values,
                      -range.largest, number);
  });
  for (size_t number : order) {
    const RangeProfile &range = results.sites[number].range;
    addSite(table, results, number,
            {errorText(range.smallest), errorText(range.largest),
             shareText(range.overflowed, range.values),
             shareText(range.vanished, range.values)});
  }
  return table;
}

Table searchTable(const StudyResults &results) {
  if (results.search && results.search->layerSearch) {
    Table table{"The recipe chosen for each layer",
                {"layer", "choice", "elements", "bits"},
                {},
                2};
    for (const LayerChoice &layer : results.search->layerSearch->layers)
      table.rows.push_back(
          {layer.layer, layer.choice.empty() ? "none" : layer.choice,
           std::to_string(layer.elements), numberText(layer.bits)});
    return table;
  }
  Table table =
      siteTable("The format chosen for each site", {"elements", "format"});
  for (auto [number, format] : llvm::enumerate(chosenFormats(results)))
    addSite(table, results, number,
            {std::to_string(results.sites[number].elements), format.str()});
  return table;
}

std::vector<std::string> summaryOf(const StudyResults &results) {
  std::vector<std::string> sentences = results.verdict.sentences;
  if (std::string endless = describeEndlessRuns(results); !endless.empty())
    sentences.push_back(std::move(endless));
  // A recipe for each layer is the study's main answer, so it comes first.
  if (results.search)
    llvm::copy(describeSearch(results),
               std::inserter(sentences, results.search->layerSearch
                                            ? sentences.begin()
                                            : sentences.end()));
  if (results.searchMissed())
    sentences.emplace_back(searchMissedText);
  if (!results.masks.empty())
    sentences.push_back(masksSentence(results.masks));
  if (results.interrupted)
    sentences.emplace_back(
        "The study was interrupted; these are the results so far.");
  return sentences;
}

} // namespace rp
