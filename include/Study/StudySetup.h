// The options that all the questions of a study share.

#ifndef RP_STUDY_STUDYSETUP_H
#define RP_STUDY_STUDYSETUP_H

#include "rp/Formats/Recipe.h"
#include "rp/Pipelines/Options.h"
#include "rp/Runtime/Distributed/World.h"
#include "rp/Study/Batches.h"

namespace rp {

struct StudyResults;

/// How a model's checkpoint differs from its program's weights, as far as a
/// front end knows. It affects only the sizes that a study reports.
struct CheckpointLayout {
  /// For each argument, the first one that is the same tensor, or -1 if the
  /// checkpoint leaves it out. If this is empty, each argument is its own.
  std::vector<int> holders = {};
  /// The size of the tensors that the program never reads.
  int64_t unreadBytes = 0;
};

/// Which program is studied, and how every run of it is compiled.
struct ProgramOptions {
  /// The options of a model that runs as rp-run would run it with these flags.
  static llvm::Expected<ProgramOptions> ofModel(const Settings &settings);
  bool isRounded() const {
    return !baseRecipe.rules.empty() || baseAccumulator;
  }

  std::string entry = Settings().entry;
  /// The sites at which formats are tried. A recipe selects its own sites.
  std::string sites = Settings().roundAt;
  std::vector<int> weightArgnums = {};
  std::vector<std::string> weightArgnames = {};
  CheckpointLayout checkpoint = {};
  /// This recipe rounds every run, including the reference.
  Recipe baseRecipe = {};
  /// The accumulator of the sums to which `baseRecipe` gives none.
  Recipe::Sum baseAccumulator = {};
  /// The accumulator of the reference, and of each run that does not try
  /// another one. If it is empty, the program keeps its own.
  std::string accumulate = "";
  /// The attention kernel of every run, unless a candidate's recipe has
  /// another.
  std::optional<std::string> attention = std::nullopt;
  PipelineOptions pipeline = {};
};

/// A model with a program and weights of its own, such as a quantized
/// checkpoint of the reference.
struct ComparedModel {
  std::string name;
  /// The study's batches, as this model takes them. The study seeks a batch
  /// here only after it has sought the same one in its own batches.
  Batches *batches;
  ProgramOptions program;
};

/// How the study reads its batches.
struct DataOptions {
  BatchNames names = {};
  /// The arguments that take their values from the previous batch's results,
  /// such as the weights of a training step.
  std::vector<int> carry = {};
};

struct Metric {
  /// `Custom` calls `Batches::score`.
  enum Kind { Perplexity, KL, Top1, SQNR, Loss, Custom };

  static Metric builtIn(Kind kind);
  /// Finds a built-in metric by its name.
  static llvm::Expected<Metric> parse(StringRef name);

  Kind kind;
  /// The name that reports use.
  std::string name;
  /// Which of the batches' functions computes a custom metric.
  size_t function = 0;
};

/// What the study measures, and how large a change is acceptable.
struct Objective {
  /// Whether any of the metrics, or the first, is of this kind.
  bool measures(Metric::Kind kind) const {
    return llvm::any_of(metrics,
                        [&](const Metric &each) { return each.kind == kind; });
  }
  bool isJudgedBy(Metric::Kind kind) const {
    return !metrics.empty() && metrics.front().kind == kind;
  }
  /// "the metric" for an error message, with its name if there are several.
  std::string describe(const Metric &metric) const;

  /// One run gives all of these. The verdict and a search go by the first.
  /// Without any, they go by the relative error of the worst output.
  std::vector<Metric> metrics = {};
  /// Whether to measure the loss if no metric is set and the program returns
  /// one.
  bool defaultsToLoss = false;
  /// Whether each batch's result has a row of logits for each token of one
  /// generated text. Metrics are then also found for each position.
  bool scoresGenerations = false;
  /// The upper bound on `Difference::objectiveError`.
  double tolerance = Settings().tolerance;
  /// A digest of the mutable objects that the custom metrics read, taken before
  /// the study starts. If it is not empty, it is saved with the study, and must
  /// be the same when the study is resumed.
  std::string customMetricState = "";
};

/// Where the study runs, and how it is watched, stopped and resumed.
struct RunControl {
  /// The ranks that divide the work. If the program has collectives, each rank
  /// runs a replica of it instead, and rank 0's outputs are measured.
  World *world = &World::alone();
  /// Is called before each run. If it returns false, the study ends with the
  /// results so far. `total` is 0 while the number of batches is unknown.
  std::function<bool(StringRef stage, int64_t done, int64_t total)> onProgress =
      nullptr;
  /// Is polled during each run. If it returns true, the run is abandoned and
  /// the study ends with the results so far.
  std::function<bool()> isInterrupted = nullptr;
  /// The JSON report of an earlier attempt, whose runs are not repeated.
  std::string resume = "";
  /// Is called on rank 0 about once a minute, with the results so far.
  std::function<LogicalResult(const StudyResults &)> checkpoint = nullptr;
};

struct StudySetup {
  ProgramOptions program;
  DataOptions data;
  Objective objective;
  RunControl control;
};

} // namespace rp

#endif // RP_STUDY_STUDYSETUP_H
