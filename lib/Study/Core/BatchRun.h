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
/// first needed.
class BatchRun {
public:
  /// The totals for each of a candidate's keys. It is empty if the study was
  /// interrupted.
  using Outcome = FailureOr<std::vector<Totals>>;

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
  /// With `keepsProgram`, the compiled candidate is kept for later batches.
  /// A `Candidate::Ranges` measures only the sites in `share`.
  Outcome measure(const Candidate &candidate, bool keepsProgram,
                  RankShare share = {});
  /// A digest of the weights, or of all other inputs.
  std::string digest(bool ofWeights) const;

  /// Identifies what the results depend on besides the inputs: labels, masks
  /// and custom metrics. It is empty if there are none.
  std::string extraDigest;

  int64_t number;
  /// The arguments as the batch supplies them, without carried state.
  SmallVector<ArrayView> batchInputs;

private:
  FailureOr<RunOutcome> runReference();
  LogicalResult checkReference();
  LogicalResult checkOrientation();
  FailureOr<RunOutcome> run(const Candidate &candidate, bool keepsProgram,
                            RankShare share, Totals &totals);
  /// `model` is the one that gave the results, or null for the study's own.
  FailureOr<std::vector<Score>> score(const Metric &metric,
                                      ScoredOutputs &results,
                                      const Candidate::Model *model);
  /// Adds the scores of `results`, each paired with the reference's.
  LogicalResult addScores(const Metric &metric, ScoredOutputs &results,
                          const Candidate::Model *model, Totals &totals);
  LogicalResult compare(ArrayRef<Array> results, Totals &totals);
  /// These return the inputs with `state` in place of the carried arguments,
  /// and the state that `results` carry to the next batch.
  SmallVector<ArrayView> inputsFrom(ArrayRef<Array> state) const;
  SmallVector<Array> stateOf(ArrayRef<Array> results) const;

  Batches &batches;
  ProgramVariants &variants;
  const StudySetup &setup;
  CarriedStates &states;
  DeviceArrays &deviceArrays;
  /// `batchInputs`, on the device that runs the programs.
  SmallVector<ArrayView> deviceInputs;
  SmallVector<Array> reference, referenceState, outputs;
  /// The outputs of the last `Candidate::Model`.
  ModelRunner::Outputs modelOutputs;
  /// For each output, the argument that it updates and the size of the update.
  std::vector<OutputTotals> updates;
  LoopCounts loopLimits = RunOptions().loopLimits;
  ScoredOutputs scoredReference;
  /// By the metric's kind and function.
  std::map<std::pair<Metric::Kind, size_t>, std::vector<Score>> referenceScores;
  std::optional<BatchArrays> arrays;
  Padding padding;
  /// For each output, its padding, and the reference with zeros there.
  std::vector<PaddedElements> padded;
  SmallVector<Array> unpaddedReference;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_BATCHRUN_H
