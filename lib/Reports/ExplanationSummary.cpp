// The tables and sentences of an explanation, which all reports share. The
// sentences are also the JSON's `text`.

#include "Presentation.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

std::string opText(const OpPlace &place) {
  return place.argument.empty() ? place.op : place.argument;
}

/// Such as `add in h.0.mlp (model.py:12)`.
std::string placeText(const OpPlace &place) {
  if (!place.argument.empty())
    return "the argument " + place.argument;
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

/// Says what became of a value that was not finite, if the output is finite.
std::string fateText(const Explanation &explanation) {
  const std::optional<HiddenDamage> &damage = explanation.hiddenDamage;
  if (!damage)
    return "No infinity or NaN reaches the output.";
  return formatv("The output is finite, but damaged: {0} replaces an infinity "
                 "or a NaN with {1}, where the value should be {2}.",
                 placeText(damage->place),
                 printed("%.6g", damage->result.value),
                 printed("%.6g", damage->result.reference));
}

std::string outputText(const Explanation &explanation) {
  const Difference &difference = explanation.difference;
  StringRef against = explanation.hasReference
                          ? "the reference"
                          : "the unrounded program, run in f32 or wider";
  if (difference.gaveUp)
    return formatv("A loop ran over {0} times as long as it does unrounded, "
                   "and was ended.",
                   loopFactor);
  if (!explanation.isReferenceFinite)
    return explanation.isOutputFinite
               ? "The reference's output is not finite, so no error can be "
                 "measured."
               : "The output is not finite, and neither is the reference's, so "
                 "no error can be measured.";
  if (!explanation.isOutputFinite)
    return "The output is not finite.";
  if (!explanation.divergence)
    return formatv("The output has an error of {0} against {1}.",
                   errorText(difference.error), against);
  return formatv(
      "The predictions have a KL divergence of {0} from those of {1}, which "
      "corresponds to a rise in perplexity of {2}%. The raw output has an "
      "error of {3}, but that says little, because softmax ignores an offset "
      "that all logits share.",
      numberText(*explanation.divergence), against,
      numberText(100 * *explanation.perplexityRise()),
      errorText(difference.error));
}

/// Such as `a`, `a and b` or `a and 3 more`.
std::string layersText(ArrayRef<std::string> layers) {
  std::string first = layerText(layers.front());
  return layers.size() == 1 ? first
         : layers.size() == 2
             ? first + " and " + layerText(layers.back())
             : first + " and " + std::to_string(layers.size() - 1) + " more";
}

/// Such as `by itself gives a KL divergence of 0.02`.
std::string costText(const LayerCost &cost) {
  std::string figure =
      !std::isfinite(cost.figure()) ? "an output that is not finite"
      : cost.divergence ? "a KL divergence of " + numberText(*cost.divergence)
                        : "an error of " + errorText(cost.error);
  return cost.peers.empty()
             ? "by itself gives " + figure
             : "gives " + figure + ", together with " + layersText(cost.peers);
}

/// Adds a sentence for each of the first few findings of each kind.
void addFindings(std::vector<std::string> &sentences,
                 ArrayRef<Finding> findings,
                 function_ref<std::string(const Finding &)> sentenceOf) {
  constexpr int mostOfAKind = 4;
  llvm::StringMap<int> counts;
  int hidden = 0;
  for (const Finding &finding : findings)
    if (counts[finding.kind]++ < mostOfAKind)
      sentences.push_back(sentenceOf(finding));
    else
      ++hidden;
  if (hidden)
    sentences.push_back(formatv("The JSON has {0} more such finding{1}.",
                                hidden, hidden > 1 ? "s" : ""));
}

std::string percentOfGap(double share) {
  return formatv("{0:F0}%", 100 * share);
}

} // namespace

Table settingTable(const Explanation &explanation) {
  std::string gap = explanation.divergence ? "kl" : "error";
  Table table{"The settings that differ from the reference's, by their share "
              "of the gap",
              {"setting", "reference", "model", "layers", "share",
               gap + " with it alone", gap + " without it"},
              {},
              4};
  for (const SettingDifference &each : explanation.settings)
    table.rows.push_back(
        {each.setting + " of " + each.place, llvm::join(each.ofReference, ", "),
         llvm::join(each.ofModel, ", "), layersText(each.layers),
         each.share ? percentOfGap(*each.share) : "-", errorText(each.alone),
         errorText(each.without)});
  return table;
}

Table rankingTable(const Explanation &explanation) {
  ArrayRef<LayerCost> ranking = explanation.ranking;
  if (ranking.empty())
    return {};
  bool hasGroups = llvm::any_of(ranking, [](const LayerCost &cost) {
    return !cost.measuredWith.empty();
  });
  Table table{
      "Layers, by what each costs when it alone replaces the reference's",
      {"layer"},
      {},
      hasGroups ? 2U : 1U};
  if (hasGroups)
    table.header.emplace_back("measured with");
  if (ranking.front().divergence)
    table.header.emplace_back("kl");
  table.header.emplace_back("output error");
  for (const LayerCost &cost : ranking) {
    std::vector<std::string> &row =
        table.rows.emplace_back(1, layerText(cost.layer));
    if (hasGroups)
      row.push_back(cost.measuredWith.empty() ? "-"
                                              : layersText(cost.measuredWith));
    if (cost.divergence)
      row.push_back(errorText(*cost.divergence));
    row.push_back(errorText(cost.error));
  }
  return table;
}

std::vector<std::string> faultsOf(const Explanation &explanation) {
  std::vector<std::string> sentences;
  addFindings(sentences, explanation.faults, [&](const Finding &fault) {
    const LayerCost *cost = explanation.costOf(fault.place.layer);
    return fault.text + "." +
           (cost ? " That layer " + costText(*cost) + "." : "");
  });
  return sentences;
}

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
        {layerText(layer.layer), layer.worstOp ? opText(*layer.worstOp) : "-",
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
  std::vector<std::string> sentences;
  if (!explanation.settings.empty() && explanation.settings.front().share) {
    const SettingDifference &first = explanation.settings.front();
    sentences.push_back(formatv(
        "The setting that matters most is the {0} of {1}, where the model has "
        "{2} and the reference "
        "has {3}. It causes {4} of the gap.",
        first.setting, first.place, llvm::join(first.ofModel, " or "),
        llvm::join(first.ofReference, " or "), percentOfGap(*first.share)));
  }
  if (const std::optional<NonFinite> &found = explanation.firstNonFinite)
    sentences.push_back(
        formatv("The first value that is not finite comes from {0}: {1}.{2}",
                placeText(found->place), found->cause, operandsText(*found)));
  if (const std::optional<NonFinite> &found = explanation.firstNaN)
    sentences.push_back(formatv("The first NaN comes from {0}: {1}.",
                                placeText(found->place), found->cause));
  if (explanation.firstNonFinite && std::isfinite(explanation.difference.error))
    sentences.push_back(fateText(explanation));
  if (const LayerExplanation *worst = explanation.worstLayer();
      worst && !explanation.ranking.empty())
    sentences.push_back(formatv(
        "The layer that costs the most is {0}, which {1}.",
        layerText(worst->layer), costText(explanation.ranking.front())));
  else if (worst && std::isfinite(*worst->ownError))
    sentences.push_back(
        formatv("The largest error that one layer adds is {0}, {1}.",
                errorText(*worst->ownError),
                worst->worstOp ? "mostly from " + placeText(*worst->worstOp)
                               : "in " + layerText(worst->layer)));
  if (!explanation.unranked.empty())
    sentences.push_back(formatv(
        "No cost is given for {0}: alone, such a layer changes the output far "
        "more than the whole model does, so other layers undo what it changes.",
        layersText(explanation.unranked)));
  addFindings(sentences, explanation.findings, [](const Finding &finding) {
    return finding.text + ": " + placeText(finding.place) + ".";
  });

  sentences.push_back(outputText(explanation));
  if (const std::optional<LogProbabilityGap> &gap =
          explanation.logProbabilityGap)
    sentences.push_back(
        formatv("The log-probabilities of the text's {0} tokens differ by {1} "
                "on average, and by at most {2}. "
                "Their mean changes by {3}.",
                gap->tokens, numberText(gap->meanMagnitude),
                numberText(gap->largestMagnitude), numberText(gap->mean)));
  if (explanation.isQuantized && !explanation.hasReference)
    sentences.emplace_back(
        "That program has the same quantized values as the model. To measure "
        "what those cost, give the original model as the reference.");
  if (explanation.roundingMeetsMask && !explanation.masks.empty())
    sentences.push_back(masksSentence(explanation.masks));
  return sentences;
}

} // namespace rp
