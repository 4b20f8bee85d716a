// Runs a program a few layers at a time, on several batches.

#include "LayerwiseProgram.h"

using namespace mlir;

namespace rp {

std::unique_ptr<LayerwiseProgram> LayerwiseProgram::create(
    OwningOpRef<ModuleOp> module, const ProgramOptions &options,
    std::optional<unsigned> tiledResult, int64_t stageCount) {
  if (!module || failed(fixNumerics(*module, options.pipeline)))
    return nullptr;
  auto self = std::make_unique<LayerwiseProgram>();
  self->function = module->lookupSymbol<func::FuncOp>(options.entry);
  self->module = std::move(module);
  self->pipeline = options.pipeline;
  self->pipeline.frozen = false;
  self->stages = cutIntoStages(self->function.front(), stageCount);
  self->tiledResult = tiledResult;
  self->programs.resize(self->stages.size());
  for (auto [number, stage] : llvm::enumerate(self->stages))
    for (Value input : stage.inputs)
      self->lastReaders[input] = number;
  return self;
}

int64_t LayerwiseProgram::heldBytes() const {
  int64_t held = 0, most = 0;
  for (auto [number, stage] : llvm::enumerate(stages)) {
    for (Value result : stage.results)
      held += totalBytes(typeOf(result));
    most = std::max(most, held);
    for (Value input : stage.inputs)
      if (input.getDefiningOp() && lastReaders.lookup(input) == number)
        held -= totalBytes(typeOf(input));
  }
  return most;
}

size_t LayerwiseProgram::stagesLeft(int64_t batch) const {
  return stages.size() - (hasStarted(batch) ? started.at(batch).stage : 0);
}

FailureOr<RunOutcome> LayerwiseProgram::runNext(int64_t batch,
                                                ArrayRef<ArrayView> inputs,
                                                ArrayRef<Array> outputs,
                                                TiledResult *tiled,
                                                const RunOptions &options) {
  Progress progress = std::move(started[batch]);
  started.erase(batch);
  const Stage &stage = stages[progress.stage];
  bool isLast = &stage == &stages.back();
  TiledProgram &program = programs[progress.stage];
  if (!program)
    program = TiledProgram::compile(
        *stage.asProgram(function), isLast ? tiledResult : std::nullopt,
        function.getName(), pipeline, [&](ModuleOp body) {
          return Executable::compile(body, function.getName(), pipeline);
        });
  if (!program)
    return failure();
  FailureOr<SmallVector<Array>> results =
      isLast ? SmallVector<Array>(outputs) : program.body->allocateResults();
  if (failed(results))
    return failure();
  SmallVector<ArrayView> arguments;
  for (Value input : stage.inputs)
    if (auto argument = dyn_cast<BlockArgument>(input))
      arguments.push_back(inputs[argument.getArgNumber()]);
    else
      arguments.push_back(progress.values[input]);
  FailureOr<RunOutcome> outcome =
      program.run(arguments, *results, tiled, options);
  if (failed(outcome) || outcome->wasInterrupted || isLast)
    return outcome;
  for (Value input : stage.inputs)
    if (lastReaders[input] == progress.stage)
      progress.values.erase(input);
  for (auto [value, array] : llvm::zip_equal(stage.results, *results))
    progress.values[value] = array;
  ++progress.stage;
  started[batch] = std::move(progress);
  return outcome;
}

} // namespace rp
