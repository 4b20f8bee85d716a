// A precision study: how narrow a program can go, what breaks it, and where.

#ifndef RP_STUDY_STUDY_H
#define RP_STUDY_STUDY_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Arrays/Array.h"
#include "rp/Formats/Recipe.h"
#include "rp/Pipelines/Options.h"
#include "rp/Runtime/Distributed/World.h"
#include "rp/Study/Batches.h"

// docs/sweep.md and docs/studies.md define each figure.
namespace rp {

/// The widths that a grid can have, both ends included.
constexpr std::pair<int, int> exponentLimits{1, 11}, mantissaLimits{0, 52};

/// A run gives up when its loops have gone round this many times as often as
/// the reference's, and this many times more.
constexpr int64_t loopFactor = 32, loopAllowance = 1000;

/// What a study judges by. Without one, that is the worst output's error.
enum class Metric { None, Perplexity, KL, Top1, SQNR, Loss, Custom };
StringRef nameOf(Metric metric);

struct StudyResults;

struct StudyOptions {
  /// The study that a front end's options ask for.
  static llvm::Expected<StudyOptions> from(const Settings &settings);

  std::string entry = Settings().entry, sites = Settings().roundAt;
  /// The grid is every eXmY of these widths; it may be empty.
  std::vector<int> exponentBits, mantissaBits;
  std::vector<Format> formats;
  double tolerance = Settings().tolerance;
  /// The format to round each site to alone.
  std::optional<Format> sensitivity;
  /// The format whose overflow and underflow the range profile counts.
  Format profile;
  /// Whether to look for a format for each site, within the tolerance.
  bool search = false;
  /// An accumulator, in every run and in the reference; or empty.
  std::string accumulate;
  PipelineOptions pipeline;
  /// Called before each run. Returning false ends the study with what it has.
  /// `total` is 0 while the number of batches is not known.
  std::function<bool(StringRef stage, int64_t done, int64_t total)> proceed;
  /// The ranks that share the batches or the runs. If the
  /// program has collectives, each is a replica of it instead, and the first's
  /// outputs are measured.
  World *world = &World::alone();
  /// Asked during each run. True ends it, and the study with what it has.
  std::function<bool()> isInterrupted = nullptr;
  /// Each of these is tried as a whole, at its own sites.
  std::vector<Recipe> recipes = {};
  std::vector<int> weightArgnums = {};
  std::vector<std::string> weightArgnames = {};
  /// `Custom` is `Batches::score`, and has a name of its own.
  Metric metric = Metric::None;
  std::string customMetricName = "";
  /// With these, the search gives each layer one of them, or none.
  std::vector<Recipe> choices = {};
  /// The arguments that take their values from the last batch's results.
  std::vector<int> carry = {};
  /// The JSON of this study at an earlier time, whose runs are not made again.
  std::string resume = "";
  /// Called on the first rank about once a minute, with the results so far.
  std::function<LogicalResult(const StudyResults &)> checkpoint = nullptr;

  /// Each of these is tried in place of `accumulate`. The last are a grid, with
  /// each of `fractionBits` for each of `promotions`.
  std::vector<Accumulator> accumulators = {};
  std::vector<int> fractionBits = {}, promotions = {};
  /// It rounds every run, and the reference.
  Recipe base = {};
  BatchNames names = {};

  std::string metricName() const;
};

struct OutputError {
  /// The result's number and name.
  int64_t number = 0;
  std::string name;
  double error = 0;
  /// The argument that it updates, if it is measured by its change.
  std::optional<int64_t> updates;
};

struct MetricResult {
  double value = 0, reference = 0;
  /// The 95% interval of the value, from its paired differences.
  std::optional<std::pair<double, double>> interval;
  /// What the tolerance bounds; and that with the value a standard error worse.
  double distance = 0, cautiousDistance = 0;
  /// The least and the greatest distance within the interval.
  double leastDistance = 0, greatestDistance = HUGE_VAL;
  /// With state that is carried, the value at each batch.
  std::vector<double> curve;

  bool isNoise() const {
    return interval && interval->first <= reference &&
           reference <= interval->second;
  }
};

/// Where a result lies, with its whole interval, against the tolerance.
enum class Standing { Within, Beyond, Inconclusive };
StringRef nameOf(Standing standing);

/// How one run's float outputs differ from the reference's, over all batches.
struct Difference {
  /// Not finite if an output is not, unless the reference has the same there.
  double error = 0, largestError = 0;
  int64_t nonFinite = 0;
  /// The share of rows of scores that keep their best column.
  std::optional<double> topAgreement;
  /// The run looped far longer than the reference, and was ended.
  bool gaveUp = false;

  std::vector<OutputError> outputs = {};
  std::optional<MetricResult> metric = std::nullopt;
  /// An explanation has no tolerance, and so none.
  std::optional<Standing> standing = std::nullopt;
  /// If that is inconclusive, about how many batches would settle it.
  std::optional<int64_t> batchesNeeded = std::nullopt;

  /// Null if there are no `outputs`.
  const OutputError *worstOutput() const;
  /// The metric's distance from the reference's, or the worst output's error.
  double judged() const;
  /// By that estimate alone, as a search judges.
  bool isWithin(double tolerance) const { return judged() <= tolerance; }
};

struct FormatResult {
  Format format;
  Difference difference;
  bool inGrid = false;
};

struct AccumulatorResult {
  Accumulator accumulator;
  Difference difference;
  bool inGrid = false;
};

struct RecipeResult {
  std::string name;
  /// Bits per element, averaged over the elements that it rounds.
  double bits = 0;
  Difference difference;
  /// The same over the weights that any recipe of the study rounds.
  std::optional<double> bitsPerWeight = std::nullopt;
};

/// What the unrounded runs showed of the values at a site.
struct RangeProfile {
  void add(const RangeProfile &other);
  int64_t values = 0, overflowed = 0, vanished = 0;
  /// Among the finite magnitudes that are not zero.
  double smallest = HUGE_VAL, largest = 0;
  /// How many of those lie from 2^(firstOctave + i) up to twice that.
  int firstOctave = 0;
  std::vector<int64_t> octaves = {};
};

struct SiteResult {
  /// Such as "add"; the framework's name for it; and "file:line".
  std::string op, name, source;
  int64_t elements = 0, bits = 0;
  RangeProfile range;
  /// When this site alone is rounded.
  std::optional<Difference> alone;
  /// What the search chose.
  std::optional<Format> chosen;
  std::string layer = "";
};

/// A node of the tree of layers. The first is the whole program.
struct LayerNode {
  std::string name;
  std::vector<size_t> children;
  /// Its own sites, and those with its children's.
  std::vector<size_t> sites, allSites;
  /// When all of those alone are rounded.
  std::optional<Difference> alone;
};

/// A mask that was kept out of the sites.
struct MaskResult {
  double value = 0;
  std::string name, source;
};

struct LayerChoice {
  /// `choice` is empty if the layer is left alone.
  std::string layer, choice;
  int64_t elements = 0;
  double bits = 0;
};

/// What a search among choices adds to its result.
struct Deployment {
  Recipe recipe;
  std::vector<LayerChoice> layers;
  std::optional<double> bitsPerWeight;
  /// On the batches that were kept from the search, if there were enough.
  std::optional<Difference> heldOut;
  int64_t heldOutBatches = 0;
  /// Whether the first pick missed over all batches, and was made wider.
  bool wasWidened = false;
  /// The recipe as a compressed-tensors configuration, or else why it has none.
  std::string configuration, whyNoConfiguration;
};

struct Verdict {
  std::optional<Format> narrowest;
  /// "range", "mantissa", "both", "neither", or empty without a grid.
  std::string limit;
  /// The fewest bits of each kind that suffice when the other kind is at its
  /// most.
  std::optional<int> exponentBits, mantissaBits;
  /// The last width before the error leaps.
  std::optional<int> exponentCliff, mantissaCliff;
  std::vector<std::string> sentences;
  /// For each of the grid's promotions, the fewest fraction bits that suffice.
  std::vector<std::optional<int>> fractionBits = {};
};

struct SearchResult {
  /// The mixed-precision program, and what it gave when compiled from this
  /// text.
  std::string program;
  Difference difference;
  /// Bits per element, averaged over all sites' elements.
  double meanBits = 0;
  int64_t runs = 0;
  std::optional<Deployment> deployment = std::nullopt;
};

struct StudyResults {
  /// The grid's cell, if it was run.
  const FormatResult *cell(int exponentBits, int mantissaBits) const;
  /// The cell of the grid of tensor cores, if it was run.
  const AccumulatorResult *unit(int fractionBits, int promote) const;
  /// The numbers of the sites that were rounded alone, worst first.
  std::vector<size_t> ranking() const;
  /// Whether a search ran to its end, and found nothing within the tolerance.
  bool searchMissed() const;

  StudyOptions options;
  std::vector<FormatResult> formats;
  std::vector<SiteResult> sites;
  Verdict verdict;
  /// Absent if none was asked for, or if no choice keeps within the tolerance.
  std::optional<SearchResult> search;
  bool interrupted = false;
  std::vector<RecipeResult> recipes;
  int64_t batches = 0;
  /// The unrounded program's own metric.
  std::optional<MetricResult> reference;
  std::vector<LayerNode> layers;
  std::vector<MaskResult> masks;
  /// The formats of the recipes' rules, each once.
  std::vector<Format> recipeFormats() const;
  /// JSON that `StudyOptions::resume` looks for under the key `state`.
  std::string state;
  /// Whether a format or a recipe rounds a weight to nearest.
  bool roundsWeights = false;
  std::vector<AccumulatorResult> accumulators;
};

/// The storage that a format takes for each value, a block's scale included.
double bitsPerValue(const Format &format);

std::string numberText(double value);
/// `3.1e-04`, `0` or `not finite`.
std::string errorText(double error);
/// Such as `perplexity 46.1 against 45.3`, or `an error of 3.1e-04`.
std::string outcomeText(const Difference &difference,
                        const StudyOptions &options);

/// Such as `beyond a relative error of 0.01`, or `inconclusive, since ...`.
std::string standingText(const Difference &difference,
                         const StudyResults &results);

/// Studies the entry function of `module`, whose calls it inlines. Errors are
/// diagnostics in the module's context.
FailureOr<StudyResults> runStudy(ModuleOp module, ArrayRef<ArrayView> inputs,
                                 const StudyOptions &options);
FailureOr<StudyResults> runStudy(Batches &batches, const StudyOptions &options);

} // namespace rp

#endif // RP_STUDY_STUDY_H
