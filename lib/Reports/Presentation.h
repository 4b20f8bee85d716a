// The tables and sentences that the text report and the HTML report share.

#ifndef RP_LIB_REPORTS_PRESENTATION_H
#define RP_LIB_REPORTS_PRESENTATION_H

#include "rp/Study/Explanation.h"
#include "rp/Study/StudyResults.h"

namespace rp {

/// Formats a number with a `printf` format.
std::string printed(const char *format, double value);
std::string shareText(int64_t part, int64_t whole);
/// The layer's name, or "(model)" for the whole program.
std::string layerText(StringRef layer);
std::string promotionText(int promote);
/// Prints a size in units of 10^6 bytes, without the unit.
std::string megabytesText(int64_t bytes);
/// Says how these masks are treated. `masks` must not be empty.
std::string masksSentence(ArrayRef<MaskResult> masks);

/// A short form of an error for a grid's cell: `3e-4`, `0` or `inf`.
std::string cellText(double error);

struct Color {
  int red, green, blue;
};
/// Returns blue within the tolerance and orange beyond it, darker further from
/// it. An inconclusive result is purple, and one that is not finite is grey.
/// Every shade is light enough for black text.
Color colorOf(const Difference &difference, double tolerance);

/// A figure for how far a run is from the reference: the change in one of the
/// metrics, or the error if there is no metric.
struct Measure {
  /// Such as "relative change in perplexity".
  std::string name() const;
  /// Returns nothing if the run lacks the metric.
  std::optional<double> of(const Difference &difference) const;
  std::string textOf(const Difference &difference) const;
  /// Whether a grid marks the run as within the tolerance.
  bool isStarred(const Difference &difference) const {
    return isObjective && difference.status == ToleranceStatus::Within;
  }

  const StudyResults &results;
  const Metric *metric;
  /// Whether this is `Difference::objectiveError`, which the tolerance bounds.
  bool isObjective;
};
/// Returns the objective, and then a measure for each further metric.
std::vector<Measure> measuresOf(const StudyResults &results);

struct Table {
  std::string title;
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
  /// The columns before this one hold text, and the others numbers.
  size_t firstNumber;
  /// In a table of sites or layers, the index of the site or layer in each row.
  std::vector<size_t> indices = {};
  /// A line to print below the table.
  std::string note = "";
};

/// The result of a named format, a recipe, an accumulator or a layer search.
struct NamedResult {
  std::string name;
  std::optional<double> bits;
  std::optional<double> bitsPerWeight;
  std::optional<int64_t> weightBytes;
  const Difference *difference = nullptr;
};
std::vector<NamedResult> namedResults(const StudyResults &results);

/// The format that a site search chose for each site. It is empty without one.
ArrayRef<Format> chosenFormats(const StudyResults &results);

/// The format whose overflows and underflows the reports show, or null.
const Format *formatOfLosses(const StudyResults &results);

/// Each of these tables has no rows if the study has nothing to put in it.
Table namedResultTable(const StudyResults &results);
/// A row for each number of fraction bits, and a column for each promotion.
Table tensorCoreTable(const Measure &measure);
/// Each output's error under each named format and recipe, worst first.
Table outputTable(const StudyResults &results);
/// The sensitivity of each innermost layer, and of each site.
Table layerSensitivityTable(const StudyResults &results);
Table sensitivityTable(const StudyResults &results);
/// The sites that lose the most values come first.
Table rangeTable(const StudyResults &results);
/// The format that a site search chose for each site.
Table siteFormatTable(const StudyResults &results);

constexpr StringLiteral choicesTitle =
    "The choice for each layer, and the layer's sensitivity";
constexpr StringLiteral otherLayersTitle = "Outside the blocks";
/// The name of the layer's recipe, or "none".
std::string choiceText(const LayerChoice &layer);
/// Says what the layers' sensitivities are.
std::string sensitivityNote(const LayerSearchResult &search);
std::string curveTitle(const LayerSearchResult &search);
/// A few points of the curve of size against error.
Table curveTable(const LayerSearchResult &search);

/// The verdict, with sentences on the search, the size, the masks and any
/// interruption.
std::vector<std::string> summaryOf(const StudyResults &results);

Table layerTable(const Explanation &explanation);
Table worstLayerTable(const Explanation &explanation);
/// It has no rows if no layers were ranked.
Table rankingTable(const Explanation &explanation);
/// It has no rows unless two deployments of one model differ.
Table settingTable(const Explanation &explanation);
/// The mistakes in how the model was quantized, in sentences.
std::vector<std::string> faultsOf(const Explanation &explanation);
/// What else went wrong, in sentences.
std::vector<std::string> summaryOf(const Explanation &explanation);

} // namespace rp

#endif // RP_LIB_REPORTS_PRESENTATION_H
