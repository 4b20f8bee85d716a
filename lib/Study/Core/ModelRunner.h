// Runs a model other than the reference on a study's batches.

#ifndef RP_LIB_STUDY_CORE_MODELRUNNER_H
#define RP_LIB_STUDY_CORE_MODELRUNNER_H

#include "Programs/ProgramCache.h"

namespace rp {

/// What one run of a candidate gives.
struct RunOutputs {
  /// One for each of the reference's results. Another model gives only the
  /// measured ones, and the rest are the reference's.
  SmallVector<Array> arrays;
  /// Another model's results, in its own order.
  SmallVector<Array> own;
  /// The reference's `tiledResult`, whose entry in `arrays` has only a type.
  std::optional<TiledResult> tiled;
};

class ModelRunner {
public:
  ModelRunner(const ComparedModel &model, const StudySetup &study)
      : model(model), setup{model.program, {}, {}, study.control},
        programs(*model.batches, setup, {}) {}
  ModelRunner(const ModelRunner &) = delete;

  /// Reads the first batch, and checks the model's results against those of
  /// `reference`. Returns a digest of all that decides the model's outputs.
  FailureOr<std::string> start(const ProgramVariants &reference);

  /// `loopLimits` apply only if the model is rounded.
  FailureOr<RunOutcome> run(int64_t batch, const ProgramVariants &reference,
                            ArrayRef<Array> referenceResults,
                            LoopCounts loopLimits, RunOutputs &outputs);

  /// Returns the batch's program and arguments. It also sets `counterparts`.
  FailureOr<ProgramCache::BatchProgram> open(int64_t batch,
                                             const ProgramVariants &reference);

  void releaseCandidates() { programs.releaseCandidates(); }

  const ComparedModel &model;

private:
  StudySetup setup;
  ProgramCache programs;
  /// The result of `matchResults` for the current batch.
  SmallVector<std::pair<unsigned, unsigned>> counterparts;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_MODELRUNNER_H
