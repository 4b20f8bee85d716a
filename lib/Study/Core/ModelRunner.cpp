// Runs a model other than the reference on a study's batches.

#include "ModelRunner.h"

#include "Digest.h"
#include "Programs/Preparation.h"

using namespace mlir;

namespace rp {

FailureOr<ProgramCache::BatchProgram>
ModelRunner::open(int64_t batch, const ProgramVariants &reference) {
  if (failed(model.batches->seek(batch)))
    return failure();
  FailureOr<ProgramCache::BatchProgram> program = programs.current();
  if (failed(program))
    return failure();
  auto matched = matchResults(program->variants->function, reference.function,
                              "the model '" + model.name + "'");
  if (failed(matched) ||
      failed(program->variants->inputChecks.check(program->inputs)))
    return failure();
  counterparts = std::move(*matched);
  program->variants->frozenMemory = reference.frozenMemory;
  program->variants->tiledResult.reset();
  for (auto [own, theirs] : counterparts)
    if (theirs == reference.tiledResult)
      program->variants->tiledResult = own;
  return program;
}

FailureOr<std::string> ModelRunner::start(const ProgramVariants &reference) {
  FailureOr<ProgramCache::BatchProgram> program = open(0, reference);
  if (failed(program))
    return failure();
  std::string parts = digestOfProgram(*program->variants->module) +
                      std::to_string(model.program.pipeline.seed);
  for (const ArrayView &input : program->inputs)
    parts += digestOf(input);
  return digestOf(parts);
}

FailureOr<RunOutcome> ModelRunner::run(int64_t batch,
                                       const ProgramVariants &reference,
                                       ArrayRef<Array> referenceResults,
                                       LoopCounts loopLimits,
                                       RunOutputs &outputs) {
  FailureOr<ProgramCache::BatchProgram> program = open(batch, reference);
  if (failed(program))
    return failure();
  FailureOr<SmallVector<Array>> results = allocateResults(
      program->variants->function, program->variants->tiledResult);
  if (failed(results))
    return failure();
  // Another model's loops may rightly run longer than the reference's.
  if (!model.program.isRounded())
    loopLimits = RunOptions().loopLimits;
  FailureOr<RunOutcome> outcome =
      program->variants->run(Candidate(Candidate::Unrounded()),
                             {.inputs = program->inputs,
                              .outputs = *results,
                              .tiled = &outputs.tiled.emplace(program->inputs),
                              .loopLimits = loopLimits,
                              .keepsProgram = true,
                              .batch = batch});
  // The working memory then does not grow with the number of models.
  programs.releaseArena();
  outputs.own = std::move(*results);
  outputs.arrays.assign(referenceResults);
  for (auto [own, theirs] : counterparts)
    outputs.arrays[theirs] = outputs.own[own];
  return outcome;
}

} // namespace rp
