// Runs the first layers of a large model over several batches and candidates,
// so that their weights are read from disk once for all of those.

#include "BatchGroup.h"

#include "rp/Runtime/Cpu/Machine.h"
#include "rp/Sites/Weights.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t mostLayerStages = 256;
/// A group ends once its runs hold this much between two stages.
constexpr int64_t mostHeldBytes = 1 << 30;

} // namespace

FailureOr<int64_t> BatchGroup::countStages(func::FuncOp function) {
  uint64_t room = availableBytes() / 2, weights = 0;
  if (StringRef given = std::getenv("RP_WEIGHT_MEMORY");
      !given.empty() && (given.getAsInteger(10, room) || room == 0))
    return LogicalResult(emitError(UnknownLoc::get(function.getContext()),
                                   "RP_WEIGHT_MEMORY is '")
                         << given << "', but must be a number of bytes");
  for (BlockArgument argument : function.getArguments())
    if (isWeightArgument(argument))
      weights += totalBytes(typeOf(argument));
  // The candidates' stages need not end at the same layer.
  return weights <= room ? 1
                         : static_cast<int64_t>(std::min<uint64_t>(
                               2 * weights / std::max<uint64_t>(room, 1) + 1,
                               mostLayerStages));
}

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
        model ? model->runner->open(batch, own->variants->function) : own;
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
          program->runNext(batch, call.inputs, {}, options);
      if (failed(outcome) || outcome->wasInterrupted)
        return outcome;
    }
  return success();
}

} // namespace rp
