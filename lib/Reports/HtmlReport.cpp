// A study as one page.

#include "Chart.h"
#include "Generations.h"
#include "Page.h"
#include "rp/Reports/Reports.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

/// A table shows at most `mostRows` rows. In the tree, a longer list than
/// `mostBranches` is split into groups.
constexpr size_t mostRows = 12, mostBranches = 100;

void printGrid(raw_ostream &os, const Measure &measure) {
  const StudyResults &results = measure.results;
  const StudyOptions &options = results.options;
  os << "<h2>" << escaped(capitalized(measure.name()))
     << " by exponent and mantissa bits</h2><div class=wide><table "
        "class=grid><tr><th>";
  for (int mantissa : options.formatSweep.mantissaBits)
    os << "<th>m" << mantissa;
  for (int exponent : llvm::reverse(options.formatSweep.exponentBits)) {
    os << "\n<tr><th>e" << exponent;
    for (int mantissa : options.formatSweep.mantissaBits) {
      const FormatResult *cell = results.formatCell(exponent, mantissa);
      std::optional<double> error =
          cell ? measure.of(cell->difference) : std::nullopt;
      if (!error)
        break;
      os << "<td";
      if (results.verdict.narrowest &&
          results.verdict.narrowest->str() == cell->format.name)
        os << " class=best";
      if (Color color = colorOf(cell->difference, options.objective.tolerance);
          measure.isObjective)
        os << formatv(" style=\"background:rgb({0},{1},{2})\"", color.red,
                      color.green, color.blue);
      os << formatv(" title=\"{0}: {1}\">{2}", cell->format.name,
                    errorText(*error), cellText(*error));
    }
  }
  os << "</table></div>\n";
  if (measure.isObjective)
    os << "<p class=note>Blue is within the tolerance, orange is beyond it, "
       << (measure.metric ? "purple is inconclusive, " : "")
       << "and grey is not finite.</p>\n";
}

/// Charts the error along one axis of the grid, with the other axis at its
/// widest.
Chart edgeChart(const StudyResults &results, bool ofMantissa) {
  constexpr double hopeless = 100;
  const StudyOptions &options = results.options;
  int widest = (ofMantissa ? options.formatSweep.exponentBits
                           : options.formatSweep.mantissaBits)
                   .back();
  Chart chart{.title = formatv("{0} with {1} {2} bits",
                               capitalized(measuresOf(results).front().name()),
                               widest, ofMantissa ? "exponent" : "mantissa"),
              .xName = ofMantissa ? "mantissa bits" : "exponent bits",
              .level = {{options.objective.tolerance, "tolerance"}},
              .hasErrors = true,
              .judgedBy = measuresOf(results).front().name()};
  for (int bits : ofMantissa ? options.formatSweep.mantissaBits
                             : options.formatSweep.exponentBits)
    if (const FormatResult *cell = ofMantissa
                                       ? results.formatCell(widest, bits)
                                       : results.formatCell(bits, widest)) {
      double error = cell->difference.objectiveError();
      chart.points.push_back(
          {static_cast<double>(bits),
           std::isfinite(error) ? std::min(error, hopeless) : error,
           cell->format.name, false, cell->difference.status});
    }
  chart.lines = {{"", chart.points}};
  return chart;
}

/// Charts a metric, or the error if `metric` is null.
Chart bitsChart(const StudyResults &results, const MetricResult *metric) {
  constexpr size_t mostLabelled = 16;
  std::vector<NamedResult> named = namedResults(results);
  bool isByWeights = llvm::any_of(named, [](const NamedResult &each) {
    return each.bitsPerWeight.has_value();
  });
  // Models need not round anything, so they are told apart by their sizes.
  bool isBySize = !results.models.empty();
  Chart chart{.title = capitalized(metric ? metric->name : "error") +
                       (isBySize ? " against size" : " against bits"),
              .xName = isBySize      ? "size (MB)"
                       : isByWeights ? "bits per weight"
                                     : "bits per value",
              .level = metric ? std::pair(metric->value, "reference")
                              : std::pair(results.options.objective.tolerance,
                                          "tolerance"),
              .hasErrors = !metric,
              .judgedBy = measuresOf(results).front().name()};
  for (const NamedResult &each : named) {
    const Difference &difference = *each.difference;
    const MetricResult *own =
        metric ? difference.metric(metric->name) : nullptr;
    if (own || !metric)
      chart.points.push_back(
          {isBySize ? static_cast<double>(each.weightBytes.value_or(0)) / 1e6
                    : each.bitsPerWeight.value_or(each.bits.value_or(0)),
           own ? own->value : difference.objectiveError(), each.name,
           named.size() <= mostLabelled, difference.status,
           own ? own->interval : std::nullopt});
  }
  return chart;
}

Chart curveChart(const StudyResults &results, const MetricResult &reference) {
  Chart chart{capitalized(reference.name) + " at each batch", "batch"};
  chart.addCurve("reference", reference.curve);
  for (const NamedResult &each : namedResults(results))
    if (const MetricResult *own = each.difference->metric(reference.name))
      chart.addCurve(each.name, own->curve);
  return chart;
}

Chart tensorCoreChart(const StudyResults &results) {
  const StudyOptions &options = results.options;
  Chart chart{.title = capitalized(measuresOf(results).front().name()) +
                       " by the tensor core's fraction bits",
              .xName = "fraction bits",
              .level = {{options.objective.tolerance, "tolerance"}},
              .hasErrors = true};
  for (int promote : options.accumulatorSweep.promotions) {
    Chart::Line &line =
        chart.lines.emplace_back(Chart::Line{promotionText(promote), {}});
    for (int bits : options.accumulatorSweep.fractionBits)
      if (const AccumulatorResult *cell = results.tensorCoreCell(bits, promote))
        line.points.push_back(
            {static_cast<double>(bits), cell->difference.objectiveError()});
  }
  return chart;
}

Chart sizeChart(const LayerSearchResult &search) {
  Chart chart{.title = curveTitle(search),
              .xName =
                  search.bitsPerWeight ? "bits per weight" : "bits per value",
              .lines = {{"estimate", {}}},
              .hasErrors = true};
  for (const CurvePoint &point : search.curve)
    chart.lines.front().points.push_back({point.bits, point.error});
  for (const CurvePoint &point : search.measuredPoints)
    chart.points.push_back({point.bits, point.error, point.name, true});
  return chart;
}

void printCharts(raw_ostream &os, const StudyResults &results) {
  os << "<div class=charts>";
  if (results.search && results.search->layerSearch)
    sizeChart(*results.search->layerSearch).print(os);
  if (!results.options.accumulatorSweep.fractionBits.empty())
    tensorCoreChart(results).print(os);
  bool comparesBits = namedResults(results).size() > 1 &&
                      results.accumulators.empty() &&
                      (results.models.empty() || results.referenceWeightBytes);
  if (comparesBits && !results.reference.metric())
    bitsChart(results, nullptr).print(os);
  for (const MetricResult &metric : results.reference.metrics) {
    if (comparesBits)
      bitsChart(results, &metric).print(os);
    if (!metric.curve.empty())
      curveChart(results, metric).print(os);
  }
  os << "</div>";
}

/// The tree of layers, whose nodes expand to show their sites.
class Tree {
public:
  explicit Tree(const StudyResults &results)
      : results(results), lossFormat(formatOfLosses(results)) {
    for (const SiteResult &site : results.sites) {
      axis.cover(site.range);
      if (site.alone && std::isfinite(site.alone->objectiveError()))
        worstSite = std::max(worstSite, site.alone->objectiveError());
    }
    worstLayer = worstSite;
    for (const LayerNode &layer : llvm::drop_begin(results.layers))
      if (layer.alone && std::isfinite(layer.alone->objectiveError()))
        worstLayer = std::max(worstLayer, layer.alone->objectiveError());
  }

  RangeProfile rangeOf(const LayerNode &layer) const {
    RangeProfile range;
    for (size_t site : layer.allSites)
      range.add(results.sites[site].range);
    return range;
  }

  void print(raw_ostream &os) const {
    os << "<h2>Layers and their sites</h2><div class=wide><div class=tree><div "
          "class=\"row note\"><b>Click a layer to expand it</b>"
       << (results.options.sensitivity
               ? "<span>" + escaped(measuresOf(results).front().name()) +
                     "</span><span class=place></span>"
               : "")
       << "<span>largest</span>"
       << (lossFormat ? "<span>overflow</span><span>underflow</span>" : "")
       << "<span class=axis>magnitudes"
       << (lossFormat ? " in " + escaped(lossFormat->name) : "")
       << "</span></div>";
    printLayer(os, results.layers.front(), /*isOpen=*/true);
    os << "</div></div>\n";
  }

  MagnitudeAxis axis;
  double worstSite = DBL_MIN, worstLayer;

private:
  void printRow(raw_ostream &os, StringRef tag, StringRef name,
                StringRef detail, const std::optional<Difference> &alone,
                const RangeProfile &range) const {
    os << formatv("<{0} class=row><b>{1} <small>{2}</small></b>", tag,
                  escaped(name), escaped(detail));
    if (results.options.sensitivity)
      os << "<span>" << (alone ? errorText(alone->objectiveError()) : "-")
         << "</span>"
         << barOf(alone ? alone->objectiveError() / worstLayer : 0);
    os << "<span>" << errorText(range.largest) << "</span>";
    if (lossFormat)
      os << formatv("<span>{0}</span><span>{1}</span>",
                    escaped(shareText(range.overflowed, range.values)),
                    escaped(shareText(range.vanished, range.values)));
    os << axis.histogram(range,
                         lossFormat ? std::optional(*lossFormat) : std::nullopt)
       << "</" << tag << ">\n";
  }

  void printLayer(raw_ostream &os, const LayerNode &layer, bool isOpen) const {
    os << (isOpen ? "<details open>" : "<details>");
    printRow(os, "summary", layerText(layer.name),
             std::to_string(layer.allSites.size()) +
                 (layer.allSites.size() == 1 ? " site" : " sites"),
             layer.alone, rangeOf(layer));
    size_t count = layer.children.size() + layer.sites.size();
    for (size_t first = 0; first < count; first += mostBranches) {
      size_t end = std::min(first + mostBranches, count);
      if (count > mostBranches)
        os << formatv("<details><summary class=row><b>{0} to {1}</b></summary>",
                      first + 1, end);
      for (size_t i = first; i < end; ++i) {
        if (i < layer.children.size()) {
          const LayerNode &child = results.layers[layer.children[i]];
          // A layer that holds most of the model starts expanded.
          printLayer(os, child,
                     isOpen && !child.children.empty() &&
                         2 * child.allSites.size() > results.sites.size());
          continue;
        }
        size_t number = layer.sites[i - layer.children.size()];
        const SiteResult &site = results.sites[number];
        printRow(os, "div", std::to_string(number) + " " + site.op,
                 site.source.empty() ? site.name : site.source, site.alone,
                 site.range);
      }
      if (count > mostBranches)
        os << "</details>";
    }
    os << "</details>";
  }

  const StudyResults &results;
  const Format *lossFormat;
};

void printSites(raw_ostream &os, const StudyResults &results) {
  constexpr size_t mostFormats = 12;
  if (results.layers.empty() || !results.options.ranges)
    return;
  Tree tree(results);
  StringRef inTree = "in the tree of layers";
  printTable(
      os, layerSensitivityTable(results), mostRows,
      [&](size_t layer) {
        return barOf(results.layers[layer].alone->objectiveError() /
                     tree.worstLayer);
      },
      inTree);
  printTable(
      os, sensitivityTable(results), mostRows,
      [&](size_t site) {
        return barOf(results.sites[site].alone->objectiveError() /
                     tree.worstSite);
      },
      inTree);

  const Format *lossFormat = formatOfLosses(results);
  std::vector<Format> formats;
  if (lossFormat)
    formats.push_back(*lossFormat);
  for (const FormatResult &result : results.formats)
    if (!result.inGrid)
      formats.push_back(result.format);
  llvm::append_range(formats, results.recipeFormats());
  SmallVector<Format, 0> distinct;
  for (const Format &format : formats)
    if (distinct.size() < mostFormats && !llvm::is_contained(distinct, format))
      distinct.push_back(format);
  os << "<h2>Magnitudes at all sites, and the range of each format</h2>";
  tree.axis.printWithFormats(os, tree.rangeOf(results.layers.front()),
                             distinct);
  os << "<p class=note>Each bin covers one power of two, and its height is "
        "proportional to the square root of its count. The range of a format "
        "with a scale is drawn so that it ends at the largest value. Each "
        "group of values has its own scale, and so its own range.</p>\n";
  printTable(
      os, rangeTable(results), mostRows,
      [&](size_t site) {
        return tree.axis.histogram(results.sites[site].range, *lossFormat);
      },
      inTree);
  tree.print(os);
}

/// Returns a line of HTML that says what was studied.
std::string scopeOf(const StudyResults &results) {
  std::vector<std::string> counts;
  auto count = [&](size_t number, StringRef one, StringRef many) {
    if (number > 0)
      counts.push_back(formatv("{0} {1}", number, number == 1 ? one : many));
  };
  count(results.formats.size(), "format", "formats");
  count(results.models.size(), "model", "models");
  count(results.recipes.size(), "recipe", "recipes");
  count(results.accumulators.size(), "accumulator", "accumulators");
  count(results.batches, "batch", "batches");
  // Recipes and accumulators do not use the study's sites.
  if (results.options.ranges && !results.sites.empty()) {
    count(results.sites.size(), "site", "sites");
    counts.back() += " (" + escaped(results.options.program.sites) + ")";
  }
  return llvm::join(counts, ", ") +
         ". The relative error is &Vert;y &minus; ref&Vert; / &Vert;ref&Vert;.";
}

} // namespace

void printHtml(raw_ostream &os, const StudyResults &results, StringRef title) {
  constexpr size_t mostNamed = 32;
  const StudyOptions &options = results.options;
  printOpening(os, "Precision study of", title, scopeOf(results),
               summaryOf(results));
  if (options.formatSweep.gridSize() > 0) {
    for (const Measure &measure : measuresOf(results))
      printGrid(os, measure);
    os << "<div class=charts>";
    edgeChart(results, /*ofMantissa=*/true).print(os);
    edgeChart(results, /*ofMantissa=*/false).print(os);
    os << "</div>";
  }
  for (const Measure &measure : measuresOf(results))
    printTable(os, tensorCoreTable(measure), Unit::maxFraction + 1);
  printTable(os, namedResultTable(results), mostNamed);
  if (results.search && results.search->layerSearch)
    printChoices(os, results);
  printCharts(os, results);
  printGenerations(os, results);
  printTable(os, siteFormatTable(results), mostNamed);
  printTable(os, outputTable(results), mostRows);
  printSites(os, results);
  os << "</html>\n";
}

} // namespace rp
