// A study or an explanation as text for a terminal.

#include "Presentation.h"
#include "rp/Reports/Reports.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

constexpr size_t mostSites = 8, mostLayers = 32;

/// The mantissa runs down the page, so that the default grid fits 80 columns.
void printGrid(raw_ostream &os, const StudyResults &results, bool colors) {
  const StudyOptions &options = results.options;
  std::string figure = objectiveName(results);
  os << llvm::toUpper(figure.front()) << figure.substr(1)
     << " of each format eXmY; * marks those within "
     << numberText(options.objective.tolerance) << "\n    ";
  for (int exponent : options.formatSweep.exponentBits)
    os << formatv("{0,6}  ", "e" + std::to_string(exponent));
  for (int mantissa : options.formatSweep.mantissaBits) {
    os << formatv("\nm{0,-3}", mantissa);
    for (int exponent : options.formatSweep.exponentBits) {
      const FormatResult *cell = results.formatCell(exponent, mantissa);
      if (!cell)
        break;
      Color color = colorOf(cell->difference.objectiveError(),
                            options.objective.tolerance);
      if (colors)
        os << formatv("\033[30;48;2;{0};{1};{2}m", color.red, color.green,
                      color.blue);
      os << formatv("{0,6}{1} ", cellText(cell->difference.objectiveError()),
                    cell->difference.status == ToleranceStatus::Within ? '*'
                                                                       : ' ');
      if (colors)
        os << "\033[0m";
    }
  }
  os << "\n\n";
}

/// Replaces control characters, so that a name in the program cannot send
/// commands to the terminal.
void dropControls(std::string &text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
}

void printSentences(raw_ostream &os, std::vector<std::string> sentences) {
  for (std::string &sentence : sentences) {
    dropControls(sentence);
    os << sentence << '\n';
  }
}

void printColumns(raw_ostream &os, Table table, size_t mostRows) {
  if (table.rows.empty())
    return;
  size_t hidden = table.rows.size() - std::min(table.rows.size(), mostRows);
  table.rows.resize(table.rows.size() - hidden);
  table.rows.insert(table.rows.begin(), table.header);
  std::vector<size_t> widths(table.header.size());
  for (auto &row : table.rows)
    for (auto [width, cell] : llvm::zip(widths, row)) {
      dropControls(cell);
      width = std::max(width, cell.size());
    }
  printSentences(os, {table.title});
  for (const auto &row : table.rows) {
    for (auto [column, cell] : llvm::enumerate(row))
      os << "  "
         << (column < table.firstNumber
                 ? llvm::left_justify
                 : llvm::right_justify)(cell, widths[column]);
    os << '\n';
  }
  if (hidden)
    os << "  and " << hidden << " more; see the JSON or HTML report\n";
  os << '\n';
}

} // namespace

void printText(raw_ostream &os, const StudyResults &results, bool colors) {
  if (!results.options.formatSweep.exponentBits.empty())
    printGrid(os, results, colors);
  printColumns(os, tensorCoreTable(results), SIZE_MAX);
  printColumns(os, namedResultTable(results), SIZE_MAX);
  for (Table table :
       {outputTable(results), rangeTable(results),
        layerSensitivityTable(results), sensitivityTable(results)})
    printColumns(os, std::move(table), mostSites);
  printColumns(os, searchTable(results),
               results.options.layerChoices().empty() ? mostSites : mostLayers);
  printSentences(os, summaryOf(results));
}

void printText(raw_ostream &os, const Explanation &explanation) {
  if (explanation.layers.size() > mostLayers)
    printColumns(os, worstLayerTable(explanation), mostSites);
  else
    printColumns(os, layerTable(explanation), mostLayers);
  printSentences(os, summaryOf(explanation));
}

} // namespace rp
