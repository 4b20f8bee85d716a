// What a frozen program computes from its weights alone, kept between calls.

#include "FrozenWork.h"

#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {

FailureOr<std::unique_ptr<FrozenWork>>
FrozenWork::takeFrom(ModuleOp module, StringRef entry, PipelineOptions options,
                     const Target &target) {
  // A rounding's random bits and its groups depend on the ops around it, as
  // does a dot's unit, so they are resolved before the program is split.
  PassManager passes(module.getContext());
  passes.enableVerifier(options.verifyEach);
  addInliningAndNumerics(passes, options);
  if (failed(selectEntry(module, entry)) || failed(passes.run(module)))
    return failure();
  // Laying out the weights of convolutions for their faster forms is work on
  // weights too.
  if (options.optimize)
    rewriteCodeConvolutions(module);
  auto frozen = std::make_unique<FrozenWork>();
  OwningOpRef<ModuleOp> work = splitOffWeightWork(
      module, entry, frozen->weights,
      options.optimize && options.device == "cpu" ? target.panelColumns() : 0);
  if (!work)
    return std::unique_ptr<FrozenWork>();
  options.frozen = false;
  frozen->work = Executable::compile(*work, entry, options);
  if (!frozen->work)
    return failure();
  return frozen;
}

int64_t FrozenWork::countBytes() const {
  int64_t bytes = 0;
  for (Type result : work->getType().getResults())
    bytes += totalBytes(cast<RankedTensorType>(result));
  return bytes;
}

FailureOr<RunOutcome> FrozenWork::update(ArrayRef<ArrayView> inputs,
                                         const RunOptions &options) {
  auto given = llvm::map_to_vector(
      weights, [&](unsigned number) { return inputs[number]; });
  auto places = llvm::map_to_vector(
      given, [](const ArrayView &weight) { return weight.data; });
  if (!results.empty() && places == addresses)
    return RunOutcome{};
  forget();
  FailureOr<SmallVector<Array>> fresh = work->allocateResultsOnDevice();
  if (failed(fresh))
    return failure();
  FailureOr<RunOutcome> outcome =
      work->runWatched(given, viewsOf(*fresh), options);
  if (succeeded(outcome) && !outcome->wasInterrupted && !outcome->gaveUp) {
    results = std::move(*fresh);
    addresses = std::move(places);
    iterations = outcome->iterations;
  }
  return outcome;
}

} // namespace rp
