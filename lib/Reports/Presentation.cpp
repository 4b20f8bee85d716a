// The tables and sentences that the text report and the HTML report share.

#include "Presentation.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

std::string figureText(const Difference &difference, double figure) {
  return difference.gaveUp ? "gave up" : errorText(figure);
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

/// Adds a column for each measure, to a table of these sites or layers.
template <typename Place>
void addMeasures(Table &table, const StudyResults &results,
                 ArrayRef<Place> places) {
  for (const Measure &measure : measuresOf(results)) {
    table.header.push_back(measure.name());
    for (auto [row, number] : llvm::zip_equal(table.rows, table.indices))
      row.push_back(measure.textOf(*places[number].alone));
  }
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

std::string megabytesText(int64_t bytes) {
  double megabytes = static_cast<double>(bytes) / 1e6;
  return megabytes >= 1000 ? printed("%.0f", megabytes) : numberText(megabytes);
}

std::string Measure::name() const {
  const MetricResult *found =
      metric ? results.reference.metric(metric->name) : nullptr;
  if (!found || metric->kind == Metric::SQNR)
    return "relative error";
  return (found->reference == 0 ? "change in " : "relative change in ") +
         metric->name;
}

std::optional<double> Measure::of(const Difference &difference) const {
  if (isObjective)
    return difference.objectiveError();
  const MetricResult *found = difference.metric(metric->name);
  return found ? std::optional(found->distance) : std::nullopt;
}

std::string Measure::textOf(const Difference &difference) const {
  std::optional<double> figure = of(difference);
  return figure ? figureText(difference, *figure) : "-";
}

std::vector<Measure> measuresOf(const StudyResults &results) {
  ArrayRef<Metric> metrics = results.options.objective.metrics;
  std::vector<Measure> measures{
      {results, metrics.empty() ? nullptr : &metrics.front(), true}};
  for (const Metric &metric : metrics.drop_front(!metrics.empty()))
    if (results.reference.metric(metric.name))
      measures.push_back({results, &metric, false});
  return measures;
}

std::string choiceText(const LayerChoice &layer) {
  return layer.choice.empty() ? "none" : layer.choice;
}

std::string sensitivityNote(const LayerSearchResult &search) {
  bool hasOneCheapest = llvm::all_equal(llvm::map_range(
      search.layers, std::mem_fn(&LayerChoice::cheapestChoice)));
  std::string choice = hasOneCheapest && !search.layers.empty()
                           ? search.layers.front().cheapestChoice
                           : "its cheapest choice";
  constexpr StringLiteral shared =
      "Layers that read the same input count as one.";
  if (search.ranking == RankingMethod::Gradients)
    return llvm::formatv(
        "Sensitivity is the {0} that the layer adds with {1}. {2} The "
        "figures are estimates, from gradients.",
        search.sensitivityMeasure, choice, shared);
  return llvm::formatv(
      "Sensitivity is the {0} when only that layer gets {1}. {2}{3}",
      search.sensitivityMeasure, choice, shared,
      search.ranking == RankingMethod::RowsAndColumns
          ? " The figures are estimates, from runs that round many layers at "
            "once."
          : "");
}

std::string curveTitle(const LayerSearchResult &search) {
  return "The least " + search.sensitivityMeasure + " at each size";
}

Table curveTable(const LayerSearchResult &search) {
  constexpr size_t mostRows = 9;
  bool hasBytes = search.curve.front().weightBytes.has_value();
  Table table{curveTitle(search),
              {search.bitsPerWeight ? "bits per weight" : "bits per value"},
              {},
              0};
  if (hasBytes)
    table.header.emplace_back("size (MB)");
  table.header.emplace_back("estimate");
  double first = search.curve.front().bits,
         span = search.curve.back().bits - first, next = first;
  for (const CurvePoint &point : search.curve) {
    if (point.bits < next && &point != &search.curve.back())
      continue;
    next = point.bits + span / (mostRows - 1);
    auto &row = table.rows.emplace_back(1, printed("%.2f", point.bits));
    if (hasBytes)
      row.push_back(megabytesText(*point.weightBytes));
    row.push_back(errorText(point.error));
  }
  return table;
}

std::string masksSentence(ArrayRef<MaskResult> masks) {
  const MaskResult &first = masks.front();
  StringRef place = first.source.empty() ? first.name : first.source;
  return llvm::formatv(
      "The program contains masks ({0}{1}{2}). They are not counted as "
      "overflows, and are rounded only if you add \"masks\" to the sites that "
      "you round at, or to a recipe.",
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
  for (const auto &[format, difference, inGrid, bytes] : results.formats)
    if (!inGrid)
      named.push_back(
          {format.str(), bitsPerValue(format), {}, bytes, &difference});
  for (const ModelResult &model : results.models)
    named.push_back({model.name,
                     {},
                     model.bitsPerWeight,
                     model.weightBytes,
                     &model.difference});
  for (const RecipeResult &recipe : results.recipes)
    named.push_back({recipe.name, recipe.bits, recipe.bitsPerWeight,
                     recipe.weightBytes, &recipe.difference});
  for (const auto &[accumulator, difference, inGrid] : results.accumulators)
    if (!inGrid)
      named.push_back({accumulator.str(), {}, {}, {}, &difference});
  if (const auto &search = results.search; search && search->layerSearch) {
    // A search's mean counts the activations that it leaves unrounded, and a
    // recipe's mean does not, so only the bits per weight are comparable.
    std::optional<double> perWeight = search->layerSearch->bitsPerWeight;
    named.push_back({"search",
                     perWeight ? std::nullopt : std::optional(search->meanBits),
                     perWeight, search->weightBytes, &search->difference});
  }
  return named;
}

std::string cellText(double error) {
  if (error == 0 || !std::isfinite(error))
    return error == 0 ? "0" : "inf";
  std::string text = printed("%.0e", error);
  return text.substr(0, 2) + std::to_string(std::stoi(text.substr(2)));
}

Color colorOf(const Difference &difference, double tolerance) {
  double error = difference.objectiveError();
  if (!std::isfinite(error))
    return {190, 186, 184};
  if (difference.status == ToleranceStatus::Inconclusive)
    return {216, 198, 240};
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
  if (named.empty())
    return {};
  bool hasFormats =
      !llvm::all_of(results.formats, std::mem_fn(&FormatResult::inGrid));
  Table table =
      !results.accumulators.empty()
          ? Table{"Accumulators", {"accumulator"}, {}, 1}
      : !results.models.empty()
          ? Table{results.recipes.empty() ? "Models" : "Models and recipes",
                  {"name"},
                  {},
                  1}
      : results.recipes.empty() ? Table{"Named formats", {"format"}, {}, 1}
      : hasFormats ? Table{"Named formats and recipes", {"format"}, {}, 1}
                   : Table{"Recipes", {"recipe"}, {}, 1};
  const Difference &reference = results.reference;
  if (reference.metric() || results.referenceWeightBytes)
    named.insert(
        named.begin(),
        {"reference", {}, {}, results.referenceWeightBytes, &reference});
  for (const NamedResult &each : named)
    table.rows.push_back({each.name});
  auto skipsWeights = [](auto &each) { return each.countsUnroundedWeights; };
  if (llvm::any_of(results.recipes, skipsWeights) ||
      llvm::any_of(results.models, skipsWeights))
    table.note = llvm::formatv(
        "Bits per weight covers the weights that any of these {0}s "
        "rounds; those that a {0} skips count at full width.",
        results.models.empty() ? "recipe" : "model");
  // A column with nothing in it is left out.
  auto column = [&](std::string title,
                    function_ref<std::string(const NamedResult &)> cellOf) {
    auto cells = llvm::map_to_vector(named, cellOf);
    if (llvm::all_of(cells, std::mem_fn(&std::string::empty)))
      return;
    table.header.push_back(std::move(title));
    for (auto [row, cell] : llvm::zip_equal(table.rows, cells))
      row.push_back(cell.empty() ? "-" : cell);
  };
  auto comparison = [&](std::string title,
                        function_ref<std::string(const Difference &)> cellOf) {
    column(std::move(title), [&](const NamedResult &each) {
      return each.difference == &reference ? "" : cellOf(*each.difference);
    });
  };
  column("bits",
         [](auto &each) { return each.bits ? numberText(*each.bits) : ""; });
  column("bits per weight", [](auto &each) {
    return each.bitsPerWeight ? numberText(*each.bitsPerWeight) : "";
  });
  column("size (MB)", [](auto &each) {
    return each.weightBytes ? megabytesText(*each.weightBytes) : "";
  });
  for (const Metric &metric : results.options.objective.metrics) {
    column(metric.name, [&](const NamedResult &each) {
      const MetricResult *found = each.difference->metric(metric.name);
      return !found              ? ""
             : found->isBroken() ? figureText(*each.difference, found->value)
                                 : numberText(found->value);
    });
    comparison("95% interval", [&](const Difference &difference) {
      const MetricResult *found = difference.metric(metric.name);
      auto interval = found ? found->interval : std::nullopt;
      return interval ? numberText(interval->first) + " to " +
                            numberText(interval->second)
                      : "";
    });
  }
  comparison("error",
             [](auto &found) { return figureText(found, found.error); });
  // With a metric, the columns below appear only where they add something.
  bool hasMetric = reference.metric();
  comparison("worst output", [&](auto &found) {
    const OutputError *worst = found.worstOutput();
    return worst && (worst->updates || (found.outputs.size() > 1 && !hasMetric))
               ? errorText(worst->error)
               : "";
  });
  if (!hasMetric)
    comparison("max abs error", [](auto &found) {
      return figureText(found, found.largestError);
    });
  if (!hasMetric || llvm::any_of(named, [](const NamedResult &each) {
        return each.difference->nonFinite > 0;
      }))
    comparison("not finite",
               [](auto &found) { return std::to_string(found.nonFinite); });
  if (!results.options.objective.measures(Metric::Top1))
    comparison("top-1 agreement", [](auto &found) {
      return found.topAgreement ? printed("%.1f%%", 100 * *found.topAgreement)
                                : "";
    });
  return table;
}

Table tensorCoreTable(const Measure &measure) {
  const StudyOptions &options = measure.results.options;
  Table table{"Tensor cores, by " + measure.name(), {"fraction bits"}, {}, 1};
  if (measure.isObjective)
    table.title +=
        "; * marks those within " + numberText(options.objective.tolerance);
  for (int promote : options.accumulatorSweep.promotions)
    table.header.push_back(promotionText(promote));
  for (int bits : options.accumulatorSweep.fractionBits) {
    table.rows.push_back({std::to_string(bits)});
    for (int promote : options.accumulatorSweep.promotions) {
      const AccumulatorResult *cell =
          measure.results.tensorCoreCell(bits, promote);
      table.rows.back().push_back(
          !cell ? "-"
                : (measure.isStarred(cell->difference) ? "* " : "") +
                      measure.textOf(cell->difference));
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
  // With a metric, only a lost update is a finding that the metric may hide.
  if (results.reference.metric() &&
      llvm::none_of(outputs, [](const OutputError &each) {
        return each.updates.has_value();
      }))
    return {};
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
              {"layer", "sites"},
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
    table.rows.push_back({layer.name, std::to_string(layer.allSites.size())});
  }
  addMeasures(table, results, ArrayRef(results.layers));
  return table;
}

Table sensitivityTable(const StudyResults &results) {
  if (!results.options.sensitivity)
    return {};
  Table table = siteTable("Error when only one site is rounded to " +
                              results.options.sensitivity->format.str(),
                          {});
  for (size_t number : results.ranking())
    addSite(table, results, number, {});
  addMeasures(table, results, ArrayRef(results.sites));
  return table;
}

const Format *formatOfLosses(const StudyResults &results) {
  const std::optional<RangeAnalysis> &ranges = results.options.ranges;
  return ranges && ranges->showsLosses ? &ranges->format : nullptr;
}

Table rangeTable(const StudyResults &results) {
  const Format *format = formatOfLosses(results);
  if (!format)
    return {};
  Table table =
      siteTable("Range of each site, and the share of its values that " +
                    format->str() + " loses",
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

Table siteFormatTable(const StudyResults &results) {
  Table table =
      siteTable("The format chosen for each site", {"elements", "format"});
  for (auto [number, format] : llvm::enumerate(chosenFormats(results)))
    addSite(table, results, number,
            {std::to_string(results.sites[number].elements), format.str()});
  return table;
}

} // namespace rp
