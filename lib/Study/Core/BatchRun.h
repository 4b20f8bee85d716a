// Measures candidates on one batch.

#ifndef RP_LIB_STUDY_CORE_BATCHRUN_H
#define RP_LIB_STUDY_CORE_BATCHRUN_H

#include "Data/DeviceArrays.h"
#include "ModelRunner.h"

namespace rp {

/// The state that each candidate carries into its next batch, by the
/// candidate's key.
using CarriedStates = std::map<std::string, SmallVector<Array>>;

/// Holds the reference's outputs for the batch, and computes them when they are
/// first needed. With tiled logits, several runs are finished together, so that
/// they share each tile of the reference's.
class BatchRun {
public:
  BatchRun(int64_t number, Batches &batches, ProgramVariants &variants,
           ArrayRef<ArrayView> batchInputs, const StudySetup &setup,
           CarriedStates &states, DeviceArrays &deviceArrays)
      : number(number), batchInputs(batchInputs), batches(batches),
        variants(variants), setup(setup), states(states),
        deviceArrays(deviceArrays) {}
  BatchRun(const BatchRun &) = delete;
  ~BatchRun() { variants.releaseBatch(); }

  /// Checks the batch and finds its padding. It must be called first.
  LogicalResult open();
  /// Runs a candidate, which must live until `finish`. Returns false if the
  /// study was interrupted.
  ///
  /// With `keepsProgram`, the compiled candidate is kept for later batches.
  /// A `Candidate::Ranges` measures only the sites in `share`.
  FailureOr<bool> start(const Candidate &candidate, bool keepsProgram,
                        RankShare share = {});
  /// Whether `finish` must come before the next `start`.
  bool isFull() const;
  /// Measures the candidates that were started, and gives the totals for each
  /// of their keys. Returns false, and gives none, if the study was
  /// interrupted.
  FailureOr<bool> finish(function_ref<void(const std::string &, Totals)> give);
  /// A digest of the weights, or of all other inputs.
  std::string digest(bool ofWeights) const;

  /// Identifies what the results depend on besides the inputs: labels, masks
  /// and custom metrics. It is empty if there are none.
  std::string extraDigest;

  int64_t number;
  /// The arguments as the batch supplies them, without carried state.
  SmallVector<ArrayView> batchInputs;

private:
  using Sums = std::map<Metric::Kind, MetricSum>;
  struct Run {
    bool isReference() const {
      return std::holds_alternative<Candidate::Unrounded>(candidate->rounding);
    }
    bool hasOutputs() const { return !outputs.arrays.empty(); }
    bool isScored() const { return hasOutputs() || isReference(); }

    const Candidate *candidate = nullptr;
    Totals totals = {};
    /// Is empty for the reference itself, and if there is nothing to compare.
    RunOutputs outputs = {};
    /// The outputs on the host, once a metric has needed them.
    std::vector<ScoredRows> rows = {};
    Sums sums = {};
    /// The comparison of the tiles so far.
    DistanceSum distance = {};
    int64_t agreeingRows = 0;
  };

  // In BatchRun.cpp.
  FailureOr<RunOutcome> runReference();
  FailureOr<RunOutcome> run(Run &own, bool keepsProgram, RankShare share);
  FailureOr<RunOutcome> estimateHarms(Run &own, ProgramVariants::Call call);
  /// These return the inputs with `state` in place of the carried arguments,
  /// and the state that `results` carry to the next batch.
  SmallVector<ArrayView> inputsFrom(ArrayRef<Array> state) const;
  SmallVector<Array> stateOf(ArrayRef<Array> results) const;
  /// A result has one tile, unless it is the tiled one.
  int64_t countTiles(size_t result) const;
  FailureOr<ScoredRows> tileOf(RunOutputs &outputs, size_t result, int64_t tile,
                               TiledResult::Room &room) const;

  // In ReferenceChecks.cpp.
  /// `nonFinite` counts those values in the result's rows so far.
  LogicalResult checkValues(size_t result, ScoredRows &rows,
                            int64_t &nonFinite);
  LogicalResult checkOrientation();
  /// Must follow the first pass over the reference's tiles.
  LogicalResult checkReference();

  // In BatchScores.cpp.
  /// Starts the sums of the run's metrics, and of the reference's if new.
  LogicalResult startSums(Run &own);
  LogicalResult addTile(Sums &sums, ScoredRows &got, ScoredRows &exact) const;
  /// Takes the reference and these runs through the tiles, and checks the
  /// reference the first time. Returns false if the study was interrupted.
  FailureOr<bool> passOverTiles(ArrayRef<Run *> runs);
  LogicalResult compareWhole(Run &own, size_t result, bool countsRows);
  LogicalResult compare(Run &own);
  /// Scores the run, or the reference if `own` is null.
  FailureOr<std::vector<Score>> score(const Metric &metric, Run *own);
  /// Adds the run's scores, each paired with the reference's.
  LogicalResult addScores(const Metric &metric, Run &own, Totals &totals);

  Batches &batches;
  ProgramVariants &variants;
  const StudySetup &setup;
  CarriedStates &states;
  DeviceArrays &deviceArrays;
  /// `batchInputs`, on the device that runs the programs.
  SmallVector<ArrayView> deviceInputs;
  RunOutputs reference;
  /// The sums of the metrics that the reference has yet to score.
  Sums referenceSums;
  bool isReferenceChecked = false;
  std::vector<Run> started;
  SmallVector<Array> referenceState, lastOutputs;
  /// For each output, the argument that it updates and the size of the update.
  std::vector<OutputTotals> updates;
  LoopCounts loopLimits = RunOptions().loopLimits;
  /// For each output but a tiled one, the reference's.
  std::vector<ScoredRows> referenceRows;
  /// By the metric's kind and function.
  std::map<std::pair<Metric::Kind, size_t>, std::vector<Score>> referenceScores;
  std::optional<BatchArrays> arrays;
  Padding padding;
  /// For each output, its padding.
  std::vector<PaddedElements> padded;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_BATCHRUN_H
