// Runs candidates over the batches, on all ranks, and stores their results.

#ifndef RP_LIB_STUDY_CORE_RUNNER_H
#define RP_LIB_STUDY_CORE_RUNNER_H

#include "BatchRun.h"
#include "Programs/ProgramCache.h"
#include "ResultStore.h"

#include <chrono>

namespace rp {

/// All ranks make the same calls, and have the same store after each. Totals
/// are added in batch order, so no figure depends on the number of ranks.
class Runner {
public:
  Runner(Batches &batches, const StudySetup &setup, CandidateTraits traits)
      : batches(batches), setup(setup), traits(traits),
        world(*setup.control.world), programs(batches, setup, traits) {}

  /// Reads the first batch, and sets the members that describe its program.
  LogicalResult start();
  /// Loads the study to resume, if there is one, and compiles the reference.
  LogicalResult prepare();

  /// Measures the candidates in one pass over the batches, or with carried
  /// state, in one pass for every few candidates. For the progress bar,
  /// `before` candidates are done already, of at least `expected`.
  LogicalResult run(StringRef stage, ArrayRef<Candidate> candidates,
                    int64_t before = 0, int64_t expected = 0);

  /// Returns nothing if the candidate has not been run.
  std::optional<Difference> differenceOf(const Candidate &candidate,
                                         bool worstOutputOnly = false) const;
  bool hasOneBatch() const { return count == 1; }

  /// The first batch's program, whose sites are the study's.
  std::shared_ptr<ProgramVariants> firstProgram;
  /// The id of each of those sites.
  std::vector<std::string> siteIds;
  std::vector<MaskResult> masks;
  bool hasBackwardPass = false;
  ResultStore store;
  bool isInterrupted = false;
  /// Is called on rank 0 about once a minute.
  std::function<LogicalResult()> checkpoint;

private:
  /// What one rank measured on one batch.
  struct RankReport {
    enum Status : char {
      Done = 'D',
      Interrupted = 'C',
      NoBatch = 'N'
    } status = Done;
    /// The new totals, and the batch's digest if the batch was read.
    ResultStore store;
  };
  struct Progress {
    StringRef stage;
    int64_t before, candidates;
  };

  /// Makes batch `number` the current one. Returns false if it does not exist.
  FailureOr<bool> openBatch(int64_t number);
  /// Whether the result with this key has yet to be measured on the batch.
  bool lacks(const std::string &key, int64_t batch) const;
  bool isDue(const Candidate &candidate, int64_t batch) const;
  /// For a large model, starts the runs of a group of batches, from `first` on.
  LogicalResult startGroup(ArrayRef<Candidate> candidates, int64_t first);
  FailureOr<bool> reportProgress(const Progress &progress, int64_t done);
  LogicalResult measureBatch(ArrayRef<Candidate> candidates, int64_t batch,
                             bool takesAllCandidates, const Progress &progress,
                             RankReport &rankReport);
  FailureOr<std::vector<RankReport>> exchange(RankReport mine);
  /// Adds what another rank has measured on the same batch.
  void joinReports(RankReport &whole, const RankReport &other) const;
  LogicalResult merge(const RankReport &rankReport, int64_t batch);
  LogicalResult runOverBatches(ArrayRef<Candidate> candidates,
                               const Progress &progress);
  LogicalResult checkDigest(size_t place, const std::string &digest);
  FailureOr<std::string> customValuesOfReference();
  LogicalResult checkMetricState();
  FailureOr<std::vector<std::string>> allGather(StringRef mine);
  bool wasInterrupted() const;
  InFlightDiagnostic fail() const;

  Batches &batches;
  const StudySetup &setup;
  CandidateTraits traits;
  World &world;
  std::optional<int64_t> count;
  /// How many ranks divide the work, and how many batches have had their
  /// digests checked.
  int64_t workers = 1, checkedBatches = 0;
  /// Into how many stages a `BatchGroup` cuts a program, and the batch after
  /// the last group.
  int64_t stageCount = 1, groupEnd = 0;
  DeviceArrays deviceArrays{batches.context};
  ProgramCache programs;
  CarriedStates states;
  std::optional<BatchRun> current;
  std::chrono::steady_clock::time_point lastCheckpoint =
      std::chrono::steady_clock::now();
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_RUNNER_H
