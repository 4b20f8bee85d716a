// The tables and sentences of an explanation, which all reports share. The
// sentences are also the JSON's `text`.

#include "Presentation.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

/// Such as `add in h.0.mlp (model.py:12)`.
std::string placeText(const OpPlace &place) {
  StringRef within = place.layer.empty() ? place.name : place.layer;
  return place.op + (within.empty() ? "" : (" in " + within).str()) +
         (place.source.empty() ? "" : " (" + place.source + ")");
}

std::string operandsText(const NonFinite &found) {
  if (found.operands.empty())
    return "";
  return " Its operands held " +
         llvm::join(llvm::map_range(
                        found.operands,
                        [](const ValuePair &each) {
                          std::string mine = numberText(each.value),
                                      theirs = numberText(each.reference);
                          return mine == theirs
                                     ? mine
                                     : mine + " (unrounded: " + theirs + ")";
                        }),
                    " and ") +
         ".";
}

std::string outliersText(ArrayRef<OutlierChannel> outliers) {
  if (outliers.empty())
    return "-";
  return formatv(
      "{0} ({1:F0}x){2}", outliers.front().channel, outliers.front().ratio,
      outliers.size() > 1 ? " +" + std::to_string(outliers.size() - 1) : "");
}

} // namespace

Table layerTable(const Explanation &explanation) {
  Table table{"Layers, in the order in which they run",
              {"layer", "worst op", "error", "own error", "largest",
               "input outliers", "output outliers"},
              {},
              2};
  auto text = [](std::optional<double> error) {
    return error ? errorText(*error) : "-";
  };
  for (auto [number, layer] : llvm::enumerate(explanation.layers)) {
    table.rows.push_back(
        {layerText(layer.layer), layer.worstOp ? layer.worstOp->op : "-",
         text(layer.error), text(layer.ownError),
         errorText(layer.range.largest), outliersText(layer.inputOutliers),
         outliersText(layer.outliers)});
    table.indices.push_back(number);
  }
  return table;
}

Table worstLayerTable(const Explanation &explanation) {
  Table all = layerTable(explanation), table = all;
  table.title = "Layers, by their own error";
  std::ranges::sort(table.indices, {}, [&](size_t number) {
    return std::pair(-explanation.layers[number].ownError.value_or(0), number);
  });
  for (auto [row, number] : llvm::zip_equal(table.rows, table.indices))
    row = all.rows[number];
  return table;
}

std::vector<std::string> summaryOf(const Explanation &explanation) {
  constexpr int mostOfAKind = 4;
  std::vector<std::string> sentences;
  if (const std::optional<NonFinite> &found = explanation.firstNonFinite)
    sentences.push_back(
        formatv("The first value that is not finite comes from {0}: {1}.{2}",
                placeText(found->place), found->cause, operandsText(*found)));
  if (const std::optional<NonFinite> &found = explanation.firstNaN)
    sentences.push_back(formatv("The first NaN comes from {0}: {1}.",
                                placeText(found->place), found->cause));
  if (const LayerExplanation *worst = explanation.worstLayer();
      worst && std::isfinite(*worst->ownError))
    sentences.push_back(
        formatv("The largest error that one layer adds is {0}, {1}.",
                errorText(*worst->ownError),
                worst->worstOp ? "mostly from " + placeText(*worst->worstOp)
                               : "in " + layerText(worst->layer)));
  llvm::StringMap<int> counts;
  int hidden = 0;
  for (const Finding &finding : explanation.findings)
    if (counts[finding.kind]++ < mostOfAKind)
      sentences.push_back(finding.text + ": " + placeText(finding.place) + ".");
    else
      ++hidden;
  if (hidden)
    sentences.push_back(formatv("The JSON has {0} more such finding{1}.",
                                hidden, hidden > 1 ? "s" : ""));

  const Difference &difference = explanation.difference;
  StringRef against = explanation.hasReference
                          ? "the reference"
                          : "the unrounded program, run in f32 or wider";
  if (difference.gaveUp)
    sentences.push_back(formatv("A loop ran over {0} times as long as it does "
                                "unrounded, and was ended.",
                                loopFactor));
  else if (!std::isfinite(difference.error))
    sentences.emplace_back("The output is not finite.");
  else
    sentences.push_back(formatv("The output has an error of {0} against {1}.",
                                errorText(difference.error), against));
  if (!explanation.masks.empty())
    sentences.push_back(masksSentence(explanation.masks));
  return sentences;
}

} // namespace rp
