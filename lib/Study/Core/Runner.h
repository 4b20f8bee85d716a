// Takes trials through the batches, on all ranks, and keeps their results.

#ifndef RP_LIB_STUDY_CORE_RUNNER_H
#define RP_LIB_STUDY_CORE_RUNNER_H

#include "ResultStore.h"
#include "BatchRun.h"

#include <chrono>
#include <list>

namespace rp {

/// All ranks make the same calls, and end each with the same ledger. Tallies
/// are added in the order of the batches, so no figure depends on the ranks.
class Runner {
public:
  Runner(Batches &batches, const StudyOptions &options)
      : batches(batches), options(options), world(*options.world) {}

  /// Reads the first batch, and sets `first`.
  LogicalResult start();
  /// Takes up the ledger that is to be resumed, and compiles the reference.
  LogicalResult prepare();

  /// Goes through the batches once, or with `carry` once for each few trials.
  /// Progress counts `before` trials as done, of `expected` at least.
  LogicalResult run(StringRef stage, ArrayRef<Trial> trials, int64_t before = 0,
                    int64_t expected = 0);

  /// Nothing if the trial has not been run. A brief one has its worst output
  /// alone.
  std::optional<Difference> differenceOf(const Trial &trial,
                                         bool isBrief = false) const;
  bool isSingle() const { return count == 1; }

  /// The first batch's program, whose sites are the study's.
  std::shared_ptr<Experiment> first;
  std::vector<MaskResult> masks;
  Ledger ledger;
  bool isInterrupted = false;
  /// Called on the first rank, now and then.
  std::function<LogicalResult()> checkpoint;

private:
  /// What one rank did with one batch.
  struct Round {
    enum Status : char { Done = 'D', Cut = 'C', NoBatch = 'N' } status = Done;
    /// It has the batch's digest, if that was read.
    Ledger ledger;
  };
  struct Progress {
    StringRef stage;
    int64_t before, trials;
  };

  /// False if there is no such batch.
  FailureOr<bool> visit(int64_t number);
  bool isDue(const Trial &trial, int64_t batch) const;
  FailureOr<bool> proceed(const Progress &progress, int64_t done);
  LogicalResult work(ArrayRef<Trial> trials, int64_t batch, bool takesAll,
                     const Progress &progress, Round &round);
  FailureOr<std::vector<Round>> exchange(Round mine);
  LogicalResult merge(const Round &round, int64_t batch);
  LogicalResult pass(ArrayRef<Trial> trials, const Progress &progress);
  LogicalResult checkDigest(size_t place, const std::string &digest);
  FailureOr<std::vector<std::string>> share(StringRef mine);
  bool wasInterrupted() const;
  InFlightDiagnostic fail() const;

  Batches &batches;
  const StudyOptions &options;
  World &world;
  std::optional<int64_t> count;
  /// The ranks that divide the work; and the batches whose digests are checked.
  int64_t sharers = 1, checked = 0;
  bool isTraining = false;
  Array arena;
  Workbench bench{batches.context};
  /// By their shapes, the last used first.
  std::list<std::pair<int64_t, std::shared_ptr<Experiment>>> experiments;
  States states;
  std::optional<Visit> current;
  std::chrono::steady_clock::time_point lastCheckpoint =
      std::chrono::steady_clock::now();
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_RUNNER_H
