// The questions whose candidates are all known before the first run.

#ifndef RP_LIB_STUDY_SWEEP_SWEEPS_H
#define RP_LIB_STUDY_SWEEP_SWEEPS_H

#include "../Core/Programs/WeightSizes.h"
#include "../Core/Runner.h"

#include "rp/Study/StudyResults.h"

namespace rp {

/// The candidates that answer one question.
struct Sweep {
  /// The name that the progress bar shows.
  StringRef stage;
  std::vector<Candidate> candidates = {};
  /// Copies what has been measured of `candidates` so far into the results.
  std::function<void(const Runner &, ArrayRef<Candidate> candidates,
                     StudyResults &)>
      collect = nullptr;
};

/// Returns a sweep for the reference, and one for each question of
/// `study.options` other than a search. The runner must have been started, and
/// `study` must list its sites and layers. The sweeps refer to both.
FailureOr<std::vector<Sweep>> planSweeps(const Runner &runner,
                                         const WeightSizes &sizes,
                                         const StudyResults &study);

} // namespace rp

#endif // RP_LIB_STUDY_SWEEP_SWEEPS_H
