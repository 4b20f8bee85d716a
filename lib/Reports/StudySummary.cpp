// What a study found, in sentences.

#include "Presentation.h"

#include "rp/Reports/Reports.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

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
    sentences.push_back(
        "compressed-tensors cannot express this recipe for llm-compressor: " +
        found->whyNoConfiguration +
        ". For a PyTorch model, rp.fit and rp.save may still take it.");
  return sentences;
}

/// Gives the size of the answer, where the table of named results does not.
/// The result is empty if there is nothing to add.
std::string describeSize(const StudyResults &results) {
  auto sentence = [&](StringRef what, std::optional<int64_t> bytes) {
    return bytes ? llvm::formatv("With {0}, the weights take {1} MB instead of "
                                 "{2} MB.",
                                 what, megabytesText(*bytes),
                                 megabytesText(*results.referenceWeightBytes))
                       .str()
                 : "";
  };
  if (results.search && !results.search->layerSearch)
    return sentence("the search's formats", results.search->weightBytes);
  for (const FormatResult &result : results.formats)
    if (result.inGrid && result.format == results.verdict.narrowest)
      return sentence(result.format.str(), result.weightBytes);
  return "";
}

} // namespace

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
  if (std::string size = describeSize(results); !size.empty())
    sentences.push_back(std::move(size));
  if (!results.masks.empty() &&
      (results.options.ranges || results.recipeMeetsMask))
    sentences.push_back(masksSentence(results.masks));
  if (results.interrupted)
    sentences.emplace_back(
        "The study was interrupted; these are the results so far.");
  return sentences;
}

} // namespace rp
