// Runs the first layers of a large model over several batches and candidates,
// so that their weights are read from disk once for all of those.

#include "BatchGroup.h"

using namespace mlir;

namespace rp {
namespace {

/// A group ends once its runs hold this much between two stages.
constexpr int64_t mostHeldBytes = 1 << 30;

} // namespace

BatchGroup::~BatchGroup() {
  for (Batches *holder : holders)
    holder->releaseInputs();
}

LogicalResult BatchGroup::add(int64_t batch, const Candidate &candidate,
                              ProgramCache::BatchProgram call) {
  FailureOr<LayerwiseProgram *> program =
      call.variants->layerwise(candidate, stageCount);
  if (failed(program) || !*program || llvm::any_of(runs, [&](const Run &run) {
        return run.batch == batch && run.program == *program;
      }))
    return program;
  (*program)->forgetBatches();
  heldBytes += (*program)->heldBytes();
  runs.push_back({batch, std::move(call), *program});
  return success();
}

FailureOr<bool> BatchGroup::add(int64_t batch,
                                ArrayRef<const Candidate *> candidates) {
  auto hold = [&](Batches &source) {
    return holders.insert(&source) ? source.holdInputs() : success();
  };
  if (failed(hold(batches)))
    return failure();
  FailureOr<bool> exists = batches.seek(batch);
  if (failed(exists) || !*exists)
    return exists;
  FailureOr<ProgramCache::BatchProgram> own = programs.current();
  Candidate unrounded{Candidate::Unrounded()};
  if (failed(own) || failed(own->variants->inputChecks.check(own->inputs)) ||
      failed(add(batch, unrounded, *own)))
    return failure();
  for (const Candidate *candidate : candidates) {
    const auto *model = std::get_if<Candidate::Model>(&candidate->rounding);
    if (model && failed(hold(*model->runner->model.batches)))
      return failure();
    FailureOr<ProgramCache::BatchProgram> call =
        model ? model->runner->open(batch, *own->variants) : own;
    if (failed(call) ||
        failed(add(batch, model ? unrounded : *candidate, *call)))
      return failure();
  }
  return ++batchCount < ProgramCache::mostShapes && heldBytes < mostHeldBytes;
}

LogicalResult BatchGroup::run(const RunControl &control) {
  Array arena;
  RunOptions options{.arena = &arena};
  if (control.isInterrupted)
    options.isInterrupted = control.isInterrupted;
  int64_t done = 0, total = (stageCount - 1) * std::ssize(runs);
  for (int64_t stage = 1; stage < stageCount; ++stage)
    for (const auto &[batch, call, program] : runs) {
      // The study itself notices that it is to end.
      if (control.onProgress && !control.onProgress("layers", done++, total))
        return success();
      if (program->stagesLeft(batch) == 1)
        continue;
      FailureOr<RunOutcome> outcome =
          program->runNext(batch, call.inputs, {}, nullptr, options);
      if (failed(outcome) || outcome->wasInterrupted)
        return outcome;
    }
  return success();
}

} // namespace rp
