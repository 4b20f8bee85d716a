// The parts of a report on what models generate.

#include "Generations.h"

#include "Chart.h"
#include "Page.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

void printTexts(raw_ostream &os, const StudyResults &results,
                const Generation &generation) {
  auto printRow = [&](StringRef name, StringRef shared, StringRef rest) {
    os << formatv("<div><b>{0}</b><p>{1}", escaped(name), escaped(shared));
    if (!rest.empty())
      os << "<mark>" << escaped(rest) << "</mark>";
    os << "</div>";
  };
  os << "<p class=prompt>" << escaped(generation.prompt) << "</p>";
  if (llvm::none_of(generation.departures,
                    [](const auto &each) { return each.has_value(); })) {
    os << "<div class=texts>";
    printRow("All models", generation.text, "");
    os << "</div>\n";
    return;
  }
  for (auto [model, departure] :
       llvm::zip(results.options.models, generation.departures)) {
    if (!departure) {
      os << "<p class=note>" << escaped(model.name)
         << " gives the reference's text.</p>\n";
      continue;
    }
    os << "<div class=texts>";
    printRow("reference", departure->shared, departure->ofReference);
    printRow(formatv("{0}, which departs at position {1}", model.name,
                     departure->position)
                 .str(),
             departure->shared, departure->own);
    os << "</div>\n";
  }
}

} // namespace

Table departureTable(const StudyResults &results) {
  Table table{"Where each model's own greedy text departs from the reference's",
              {"model", "texts that depart", "earliest", "median", "latest"},
              {},
              1};
  table.note =
      "Positions count the new tokens from 0, in the texts that depart.";
  if (results.generations.empty())
    return table;
  for (auto [number, model] : llvm::enumerate(results.options.models)) {
    Dims positions;
    for (const Generation &generation : results.generations)
      if (const auto &departure = generation.departures[number])
        positions.push_back(departure->position);
    llvm::sort(positions);
    std::vector<std::string> row{
        model.name,
        formatv("{0} of {1}", positions.size(), results.generations.size())};
    for (size_t halves : {0, 1, 2})
      row.push_back(
          positions.empty()
              ? "-"
              : std::to_string(positions[(positions.size() - 1) * halves / 2]));
    table.rows.push_back(std::move(row));
  }
  return table;
}

void printGenerations(raw_ostream &os, const StudyResults &results) {
  constexpr size_t mostOpen = 3;
  if (results.generations.empty())
    return;
  printTable(os, departureTable(results), SIZE_MAX);
  os << "<div class=charts>";
  for (const Metric &metric : results.options.objective.metrics) {
    Chart chart{.title = capitalized(metric.name) + " at each position",
                .xName = "position among the new tokens",
                .hasErrors = metric.kind == Metric::KL};
    for (const ModelResult &model : results.models)
      if (const MetricResult *own = model.difference.metric(metric.name);
          own && !own->byPosition.empty())
        chart.addCurve(model.name, own->byPosition);
    if (!chart.lines.empty())
      chart.print(os);
  }
  os << "</div><h2>The texts</h2>";
  for (auto [number, generation] : llvm::enumerate(results.generations)) {
    os << formatv("<details{0}><summary>Prompt {1}</summary>",
                  number < mostOpen ? " open" : "", number);
    printTexts(os, results, generation);
    os << "</details>\n";
  }
}

} // namespace rp
