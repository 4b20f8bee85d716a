// Runs a model other than the reference on a study's batches.

#ifndef RP_LIB_STUDY_CORE_MODELRUNNER_H
#define RP_LIB_STUDY_CORE_MODELRUNNER_H

#include "Programs/ProgramCache.h"

namespace rp {

class ModelRunner {
public:
  ModelRunner(const ComparedModel &model, const StudySetup &study)
      : model(model), setup{model.program, {}, {}, study.control},
        programs(*model.batches, setup, {}) {}
  ModelRunner(const ModelRunner &) = delete;

  /// Reads the first batch, and checks the model's results against those of
  /// `reference`. Returns a digest of all that decides the model's outputs.
  FailureOr<std::string> start(func::FuncOp reference);

  struct Outputs {
    /// The model's own results.
    SmallVector<Array> own;
    /// The reference's results, with the model's in place of each measured one.
    SmallVector<Array> aligned;
  };
  /// `loopLimits` apply only if the model is rounded.
  FailureOr<RunOutcome> run(int64_t batch, func::FuncOp reference,
                            ArrayRef<Array> referenceResults,
                            LoopCounts loopLimits, Outputs &outputs);

  /// Returns the batch's program and arguments. It also sets `counterparts`.
  FailureOr<ProgramCache::BatchProgram> open(int64_t batch,
                                             func::FuncOp reference);

  const ComparedModel &model;

private:
  StudySetup setup;
  ProgramCache programs;
  /// The result of `matchResults` for the current batch.
  SmallVector<std::pair<unsigned, unsigned>> counterparts;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_MODELRUNNER_H
