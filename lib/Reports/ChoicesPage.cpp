// The part of a study's page that shows the choice for each layer.

#include "BlockGrids.h"
#include "Page.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

/// Each is light enough for black text. Blue and orange are left out, because
/// elsewhere they mean within and beyond the tolerance.
constexpr StringLiteral choiceColors[] = {"#cdebc9", "#e4d7f5", "#fbf0b2",
                                          "#f9d3e0", "#bfe9e4"};
constexpr StringLiteral unroundedColor = "#d9dde2";

class ChoicesPage {
public:
  ChoicesPage(raw_ostream &os, const StudyResults &results)
      : os(os), choices(results.options.layerChoices()),
        search(*results.search->layerSearch) {
    for (const LayerChoice &layer : search.layers)
      if (std::isfinite(layer.sensitivity))
        worst = std::max(worst, layer.sensitivity);
  }

  void print() {
    BlockGrids blocks = BlockGrids::of(search.layers);
    os << "<h2>" << choicesTitle << "</h2><p class=note>"
       << escaped(sensitivityNote(search)) << "</p>\n";
    for (const BlockGrid &grid : blocks.grids)
      printGrid(grid);
    printOthers(blocks.others);
  }

private:
  StringRef colorOfChoice(const LayerChoice &layer) const {
    if (layer.choice.empty())
      return unroundedColor;
    size_t number = std::ranges::find(choices, layer.choice, &Recipe::name) -
                    choices.begin();
    return choiceColors[number % std::size(choiceColors)];
  }

  void printCell(const LayerChoice *layer) {
    if (!layer) {
      os << "<td>";
      return;
    }
    // Sensitivities span decades, and a square root keeps the small ones
    // visible.
    os << formatv("<td style=\"background:{0}\" title=\"{1}: {2} elements at "
                  "{3} bits\"><b>{4}</b> {5}{6}",
                  colorOfChoice(*layer), escaped(layer->layer), layer->elements,
                  numberText(layer->bits), escaped(choiceText(*layer)),
                  errorText(layer->sensitivity),
                  barOf(std::sqrt(layer->sensitivity / worst)));
  }

  void printGrid(const BlockGrid &grid) {
    os << "<div class=wide><table class=choices><caption>" << escaped(grid.path)
       << "</caption><tr><th rowspan=2>block";
    for (const BlockGrid::Group &group : grid.groups)
      os << formatv("<th colspan={0}{1}>{2}", group.layers.size(),
                    group.module.empty() ? "" : " class=module",
                    escaped(group.module));
    os << "<tr>";
    for (const BlockGrid::Group &group : grid.groups)
      for (const std::string &layer : group.layers)
        os << "<th>" << escaped(layer);
    for (const BlockGrid::Row &row : grid.rows) {
      os << "\n<tr><th>" << row.label;
      for (const LayerChoice *layer : row.cells)
        printCell(layer);
    }
    os << "</table></div>\n";
  }

  void printOthers(ArrayRef<const LayerChoice *> layers) {
    if (layers.empty())
      return;
    os << "<div class=wide><table class=choices>";
    if (layers.size() < search.layers.size())
      os << "<caption>" << otherLayersTitle << "</caption>";
    for (const LayerChoice *layer : layers) {
      os << "\n<tr><th class=long>" << escaped(layerText(layer->layer));
      printCell(layer);
    }
    os << "</table></div>\n";
  }

  raw_ostream &os;
  ArrayRef<Recipe> choices;
  const LayerSearchResult &search;
  double worst = std::numeric_limits<double>::min();
};

} // namespace

void printChoices(raw_ostream &os, const StudyResults &results) {
  ChoicesPage(os, results).print();
}

} // namespace rp
