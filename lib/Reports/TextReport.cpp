// A study or an explanation as text for a terminal.

#include "BlockGrids.h"
#include "Generations.h"
#include "Presentation.h"
#include "rp/Reports/Reports.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

constexpr size_t mostSites = 8, mostLayers = 32, widestGrid = 120;

/// The mantissa runs down the page, so that the default grid fits 80 columns.
void printGrid(raw_ostream &os, const Measure &measure, bool colors) {
  const StudyOptions &options = measure.results.options;
  std::string figure = measure.name();
  os << llvm::toUpper(figure.front()) << figure.substr(1)
     << " of each format eXmY";
  if (measure.isObjective)
    os << "; * marks those within " << numberText(options.objective.tolerance);
  os << "\n    ";
  for (int exponent : options.formatSweep.exponentBits)
    os << formatv("{0,6}  ", "e" + std::to_string(exponent));
  for (int mantissa : options.formatSweep.mantissaBits) {
    os << formatv("\nm{0,-3}", mantissa);
    for (int exponent : options.formatSweep.exponentBits) {
      const FormatResult *cell = measure.results.formatCell(exponent, mantissa);
      std::optional<double> error =
          cell ? measure.of(cell->difference) : std::nullopt;
      if (!error)
        break;
      Color color = colorOf(cell->difference, options.objective.tolerance);
      if (colors)
        os << formatv("\033[30;48;2;{0};{1};{2}m", color.red, color.green,
                      color.blue);
      os << formatv("{0,6}{1} ", cellText(*error),
                    measure.isStarred(cell->difference) ? '*' : ' ');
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
  if (!table.title.empty())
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
  if (!table.note.empty())
    printSentences(os, {"  " + table.note});
  os << '\n';
}

/// A column of a grid of blocks, with a line for its module and one for its
/// name. All its lines have the same width.
using TextColumn = std::vector<std::string>;

void padLines(TextColumn &column) {
  size_t width = 0;
  for (const std::string &line : column)
    width = std::max(width, line.size());
  for (std::string &line : column)
    line.resize(width, ' ');
}

void appendColumn(TextColumn &left, const TextColumn &right) {
  for (auto [line, more] : llvm::zip_equal(left, right))
    line += "  " + more;
}

TextColumn columnOf(const BlockGrid &grid, size_t number, StringRef name) {
  TextColumn choices;
  for (const BlockGrid::Row &row : grid.rows)
    choices.push_back(row.cells[number] ? choiceText(*row.cells[number]) : "-");
  padLines(choices);
  TextColumn column{"", name.str()};
  for (auto [row, choice] : llvm::zip_equal(grid.rows, choices))
    column.push_back(row.cells[number]
                         ? choice + " " +
                               errorText(row.cells[number]->sensitivity)
                         : choice);
  padLines(column);
  return column;
}

/// A grid that is too wide is printed in several parts, one below the other. A
/// module's layers stay in one part if they fit.
void printBlocks(raw_ostream &os, const BlockGrid &grid) {
  TextColumn labels{"", "block"};
  for (const BlockGrid::Row &row : grid.rows)
    labels.push_back(row.label);
  padLines(labels);
  for (std::string &label : labels)
    label.insert(0, "  ");
  auto fits = [](const TextColumn &left, const TextColumn &right, size_t used) {
    return used + left[1].size() + right[1].size() + 2 <= widestGrid;
  };

  std::vector<TextColumn> modules;
  size_t number = 0;
  for (const BlockGrid::Group &group : grid.groups)
    for (auto [place, name] : llvm::enumerate(group.layers)) {
      TextColumn column = columnOf(grid, number++, name);
      if (place > 0 && fits(modules.back(), column, labels[1].size() + 2))
        appendColumn(modules.back(), column);
      else
        modules.push_back(std::move(column));
      modules.back().front() = group.module;
    }
  std::vector<TextColumn> parts;
  for (TextColumn &module : modules) {
    padLines(module);
    if (parts.empty() || !fits(parts.back(), module, 0))
      parts.push_back(labels);
    appendColumn(parts.back(), module);
  }
  for (TextColumn &lines : parts) {
    for (std::string &line : lines)
      line = StringRef(line).rtrim().str();
    llvm::erase(lines, "");
    printSentences(
        os, {grid.path + (&lines == &parts.front() ? "" : ", continued")});
    printSentences(os, lines);
    os << '\n';
  }
}

void printLayerChoices(raw_ostream &os, const LayerSearchResult &search) {
  BlockGrids blocks = BlockGrids::of(search.layers);
  printSentences(os, {choicesTitle.str(), sensitivityNote(search), ""});
  for (const BlockGrid &grid : blocks.grids)
    printBlocks(os, grid);
  Table others{blocks.grids.empty() ? "" : otherLayersTitle.str(),
               {"layer", "choice", "sensitivity"},
               {},
               2};
  for (const LayerChoice *layer : blocks.others)
    others.rows.push_back({layerText(layer->layer), choiceText(*layer),
                           errorText(layer->sensitivity)});
  printColumns(os, std::move(others), SIZE_MAX);
  printColumns(os, curveTable(search), SIZE_MAX);
}

} // namespace

void printText(raw_ostream &os, const StudyResults &results, bool colors) {
  for (const Measure &measure : measuresOf(results)) {
    if (!results.options.formatSweep.exponentBits.empty())
      printGrid(os, measure, colors && measure.isObjective);
    printColumns(os, tensorCoreTable(measure), SIZE_MAX);
  }
  printColumns(os, namedResultTable(results), SIZE_MAX);
  printColumns(os, departureTable(results), SIZE_MAX);
  for (Table table : {outputTable(results), rangeTable(results),
                      layerSensitivityTable(results), sensitivityTable(results),
                      siteFormatTable(results)})
    printColumns(os, std::move(table), mostSites);
  if (results.search && results.search->layerSearch)
    printLayerChoices(os, *results.search->layerSearch);
  printSentences(os, summaryOf(results));
}

void printText(raw_ostream &os, const Explanation &explanation) {
  if (!explanation.faults.empty()) {
    printSentences(os, faultsOf(explanation));
    os << '\n';
  }
  printColumns(os, settingTable(explanation), SIZE_MAX);
  printColumns(os, rankingTable(explanation), mostSites);
  if (explanation.layers.size() > mostLayers)
    printColumns(os, worstLayerTable(explanation), mostSites);
  else
    printColumns(os, layerTable(explanation), mostLayers);
  printSentences(os, summaryOf(explanation));
}

} // namespace rp
