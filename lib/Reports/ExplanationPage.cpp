// An explanation as one page.

#include "Chart.h"
#include "Page.h"
#include "rp/Reports/Reports.h"

using namespace mlir;

namespace rp {

void printHtml(raw_ostream &os, const Explanation &explanation,
               StringRef title) {
  constexpr size_t mostRows = 32, mostWorst = 8;
  ArrayRef<LayerExplanation> layers = explanation.layers;
  std::vector<std::string> sentences = faultsOf(explanation);
  llvm::append_range(sentences, summaryOf(explanation));
  printOpening(os, "What rounding does to", title,
               "A layer's error is &Vert;y &minus; ref&Vert; / &Vert;ref&Vert; "
               "at its output. Its own error is the same figure when only that "
               "layer is rounded.",
               sentences);
  printTable(os, settingTable(explanation), mostRows);
  printTable(os, rankingTable(explanation), mostWorst);

  MagnitudeAxis axis;
  Chart along{.title = "Error at each layer's output",
              .xName = "layer",
              .hasErrors = true};
  Chart own{
      .title = "Each layer's own error", .xName = "layer", .hasErrors = true};
  for (auto [number, layer] : llvm::enumerate(layers)) {
    axis.cover(layer.range);
    for (auto [chart, error] :
         {std::pair{&along, layer.error}, {&own, layer.ownError}})
      if (error && *error != 0)
        chart->points.push_back(
            {static_cast<double>(number), *error, layerText(layer.layer),
             chart == &own && &layer == explanation.worstLayer()});
  }
  along.lines = {{"", along.points}};
  if (layers.size() > 1) {
    os << "<div class=charts>";
    along.print(os);
    own.print(os);
    os << "</div>";
  }

  auto histogram = [&](size_t number) {
    return axis.histogram(layers[number].range, layers[number].format);
  };
  if (layers.size() > mostRows)
    printTable(os, worstLayerTable(explanation), mostWorst, histogram, "below");
  printTable(os, layerTable(explanation), mostRows, histogram);
  os << "<p class=note>Each histogram shows the magnitudes of a layer's "
        "unrounded output, by powers of two. The band behind it is the range "
        "of the layer's format. An outlier such as 7 (40x) means that the "
        "largest magnitude in channel 7 is 40 times that in the median "
        "channel.</p></html>\n";
}

} // namespace rp
