// The answers to the questions of a study.

#ifndef RP_STUDY_STUDYRESULTS_H
#define RP_STUDY_STUDYRESULTS_H

#include "rp/Study/Measurements.h"
#include "rp/Study/StudyOptions.h"

namespace rp {

struct FormatResult {
  Format format;
  Difference difference;
  bool inGrid = false;
  /// The size of the model, as in `StudyResults::referenceWeightBytes`.
  std::optional<int64_t> weightBytes = std::nullopt;
};

struct AccumulatorResult {
  Accumulator accumulator;
  Difference difference;
  bool inGrid = false;
};

struct RecipeResult {
  std::string name;
  /// Bits per element, averaged over the elements that the recipe rounds.
  double bits = 0;
  Difference difference;
  /// Bits per weight, averaged over the weights that any recipe of the study
  /// rounds.
  std::optional<double> bitsPerWeight = std::nullopt;
  /// Whether this recipe leaves some of those weights unrounded.
  bool countsUnroundedWeights = false;
  std::optional<int64_t> weightBytes = std::nullopt;
};

/// The fields are as in `RecipeResult`.
struct ModelResult {
  std::string name;
  Difference difference = {};
  std::optional<double> bitsPerWeight = std::nullopt;
  bool countsUnroundedWeights = false;
  std::optional<int64_t> weightBytes = std::nullopt;
};

/// What the models generate from one prompt, each on its own.
struct Generation {
  /// A model's text, where it is not the reference's.
  struct Departure {
    /// How many tokens the two texts share.
    int64_t position;
    /// The text of those tokens, and the rest of each text.
    std::string shared, ofReference, own;
  };

  std::string prompt, text;
  int64_t tokens;
  /// One for each of `StudyOptions::models`.
  std::vector<std::optional<Departure>> departures;
};

struct SiteResult {
  /// The op's kind, such as "add"; its name in the framework; and its
  /// "file:line".
  std::string op, name, source;
  int64_t elements = 0, bits = 0;
  RangeProfile range;
  /// The error when only this site is rounded.
  std::optional<Difference> alone;

  std::string layer = "";
};

/// A node of the tree of layers. `StudyResults::layers` starts with the root,
/// which is the whole program.
struct LayerNode {
  std::string name;
  std::vector<size_t> children;
  /// The layer's own sites, and those together with the sites of its
  /// descendants.
  std::vector<size_t> sites, allSites;
  /// The error when only `allSites` are rounded.
  std::optional<Difference> alone;
};

struct LayerChoice {
  /// `choice` is empty if the layer is not rounded.
  std::string layer, choice;
  int64_t elements = 0;
  double bits = 0;
  /// The harm that the layer's cheapest choice does there alone, and the name
  /// of that choice. Layers that must share a choice are measured together.
  double sensitivity = 0;
  std::string cheapestChoice = "";
};

/// How a search finds the layers' sensitivities: from a run for each layer,
/// from runs that round many at once, or from gradients.
enum class RankingMethod { Alone, RowsAndColumns, Gradients };

/// A mix of choices: its size, and its error by the measure of sensitivities.
struct CurvePoint {
  /// These are per weight if the choices round any, and else per value.
  double bits;
  std::optional<int64_t> weightBytes;
  double error;
  /// Only a mix that was run has one.
  std::string name;
};

/// What a `LayerSearch` finds.
struct LayerSearchResult {
  Recipe recipe;
  std::vector<LayerChoice> layers;
  /// What the layers' sensitivities measure, such as "KL divergence".
  std::string sensitivityMeasure;
  RankingMethod ranking = RankingMethod::Alone;
  /// The best mix at each size, with an error that is estimated from the
  /// sensitivities; and the mixes for which that error was measured.
  std::vector<CurvePoint> curve, measuredPoints;
  std::optional<double> bitsPerWeight;
  /// The result on the held-out batches, if there was more than one batch.
  std::optional<Difference> heldOut;
  int64_t heldOutBatches = 0;
  /// Whether the first plan exceeded the tolerance on all batches, and was
  /// given more bits.
  bool wasWidened = false;
  /// The recipe as a compressed-tensors configuration, or the reason why there
  /// is none.
  std::string configuration, whyNoConfiguration;
};

struct Verdict {
  std::optional<Format> narrowest;
  /// What rules out the narrow formats: "range", "mantissa", "both" or
  /// "neither". It is empty without a grid.
  std::string limit;
  /// The fewest exponent bits that suffice with the widest mantissa, and the
  /// other way round.
  std::optional<int> exponentBits, mantissaBits;
  /// The width below which the error rises sharply.
  std::optional<int> exponentCliff, mantissaCliff;
  std::vector<std::string> sentences;
  /// For each of the grid's promotions, the fewest fraction bits that suffice.
  std::vector<std::optional<int>> fractionBits = {};
};

struct SearchResult {
  /// After a site search, the text of the mixed-precision program.
  std::string program;
  Difference difference;
  /// Bits per element, averaged over all sites' elements.
  double meanBits = 0;
  int64_t runs = 0;
  /// After a site search, the format of each of `StudyResults::sites`.
  std::vector<Format> siteFormats = {};
  /// Is set after a layer search.
  std::optional<LayerSearchResult> layerSearch = std::nullopt;
  std::optional<int64_t> weightBytes = std::nullopt;
};

struct StudyResults {
  /// These return a cell of a grid, or null if it was not run.
  const FormatResult *formatCell(int exponentBits, int mantissaBits) const;
  const AccumulatorResult *tensorCoreCell(int fractionBits, int promote) const;
  /// Returns the format with the fewest bits that `passes`, or null.
  const FormatResult *
  narrowestFormat(function_ref<bool(const Difference &)> passes) const;
  /// The positions in `sites` of those with a sensitivity, worst first.
  std::vector<size_t> ranking() const;
  /// Whether a search finished, and found nothing within the tolerance.
  bool searchMissed() const;
  /// The distinct formats that the recipes' rules use.
  std::vector<Format> recipeFormats() const;

  StudyOptions options;
  int64_t batches = 0;
  bool interrupted = false;
  /// The reference run. Only its metrics are of interest.
  Difference reference;
  /// The bytes that storing the whole model takes. It is empty if the program
  /// has no known weights or a backward pass, and in a sweep of accumulators.
  std::optional<int64_t> referenceWeightBytes;
  std::vector<FormatResult> formats;
  /// One for each of `StudyOptions::allRecipes` that was run.
  std::vector<RecipeResult> recipes;
  std::vector<ModelResult> models;
  /// One for each batch, if the study scores generations. A front end sets it.
  std::vector<Generation> generations;
  std::vector<AccumulatorResult> accumulators;
  std::vector<SiteResult> sites;
  std::vector<LayerNode> layers;
  std::vector<MaskResult> masks;
  /// Whether a format or a recipe rounds a weight to nearest.
  bool roundsWeights = false;
  /// Whether a recipe rounds a value that contains a mask.
  bool recipeMeetsMask = false;
  Verdict verdict;
  /// Is empty without a search, or if no format is within the tolerance.
  std::optional<SearchResult> search;
  /// The JSON that `RunControl::resume` expects under the key `state`.
  std::string state;
};

/// Returns a phrase such as `perplexity 46.1 against 45.3`, for the first
/// metric, or `an error of 3.1e-04`.
std::string outcomeText(const Difference &difference,
                        const Objective &objective);

/// Returns a phrase such as `beyond a relative error of 0.01`.
std::string statusText(const Difference &difference,
                       const StudyResults &results);

} // namespace rp

#endif // RP_STUDY_STUDYRESULTS_H
