// Runs the first layers of a large model over several batches and candidates,
// so that their weights are read from disk once for all of those.

#ifndef RP_LIB_STUDY_CORE_BATCHGROUP_H
#define RP_LIB_STUDY_CORE_BATCHGROUP_H

#include "ModelRunner.h"

namespace rp {

class BatchGroup {
public:
  BatchGroup(Batches &batches, ProgramCache &programs, int64_t stageCount)
      : batches(batches), programs(programs), stageCount(stageCount) {}
  BatchGroup(const BatchGroup &) = delete;
  ~BatchGroup();

  /// Adds runs of the reference and of the candidates, if there is such a
  /// batch. Returns whether another batch may follow.
  FailureOr<bool> add(int64_t batch, ArrayRef<const Candidate *> candidates);
  /// Runs all stages but the last, which `ProgramVariants::run` is left to do.
  LogicalResult run(const RunControl &control);

private:
  struct Run {
    int64_t batch;
    ProgramCache::BatchProgram call;
    LayerwiseProgram *program;
  };

  LogicalResult add(int64_t batch, const Candidate &candidate,
                    ProgramCache::BatchProgram call);

  Batches &batches;
  ProgramCache &programs;
  int64_t stageCount, batchCount = 0, heldBytes = 0;
  std::vector<Run> runs;
  SetVector<Batches *> holders;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_BATCHGROUP_H
