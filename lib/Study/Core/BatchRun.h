// Measures trials on one batch.

#ifndef RP_LIB_STUDY_CORE_BATCHRUN_H
#define RP_LIB_STUDY_CORE_BATCHRUN_H

#include "Programs/ProgramVariants.h"
#include "Data/DeviceArrays.h"

namespace rp {

/// The arrays that each trial carries into its next batch, by its key.
using States = std::map<std::string, SmallVector<Array>>;

/// It holds the batch's reference, which it runs when that is first needed.
class Visit {
public:
  /// Nothing, if the study was interrupted.
  using Outcome = FailureOr<std::optional<Tally>>;

  Visit(int64_t number, Batches &batches, Experiment &experiment,
        ArrayRef<ArrayView> given, const StudyOptions &options, States &states,
        Workbench &bench)
      : number(number), given(given), batches(batches), experiment(experiment),
        options(options), states(states), bench(bench) {}
  Visit(const Visit &) = delete;
  ~Visit() { experiment.forgetBatch(); }

  /// Checks the batch, and finds its padding. This comes first.
  LogicalResult open();
  /// With `isKept`, another batch is to come.
  Outcome measure(const Trial &trial, bool isKept);
  /// Of the weights, or else of the other inputs.
  std::string digest(bool ofWeights) const;

  /// Stands for what else the results depend on: labels, masks and the user's
  /// metric. Empty if there is nothing.
  std::string beyondInputs;

  int64_t number;
  /// The arguments as the batch gives them, with no state carried in.
  SmallVector<ArrayView> given;

private:
  FailureOr<RunOutcome> runReference();
  LogicalResult checkReference();
  LogicalResult checkOrientation();
  FailureOr<RunOutcome> run(const Trial &trial, bool isKept, Tally &tally);
  FailureOr<std::vector<Score>> score(Metric metric, ArrayRef<Array> results);
  LogicalResult compare(ArrayRef<Array> results, Tally &tally);
  /// The inputs with the state in place of what is carried; and the state that
  /// these results leave.
  SmallVector<ArrayView> inputsFrom(ArrayRef<Array> state) const;
  SmallVector<Array> stateOf(ArrayRef<Array> results) const;

  Batches &batches;
  Experiment &experiment;
  const StudyOptions &options;
  States &states;
  Workbench &bench;
  /// `given`, where the programs run.
  SmallVector<ArrayView> placed;
  SmallVector<Array> reference, referenceState, outputs;
  /// Each output's argument and change.
  std::vector<OutputTally> steps;
  LoopCounts loopLimits = RunOptions().loopLimits;
  std::map<Metric, std::vector<Score>> referenceScores;
  std::optional<BatchArrays> arrays;
  Padding padding;
  /// For each output, its padding, and the reference with that cleared.
  std::vector<PaddedElements> padded;
  SmallVector<Array> judged;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_BATCHRUN_H
