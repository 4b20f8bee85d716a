// Runs the reference and the candidates on one batch.

#include "BatchRun.h"

#include "Digest.h"
#include "Programs/Preparation.h"

#include "rp/Sites/Weights.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

std::string BatchRun::digest(bool ofWeights) const {
  std::string parts;
  for (auto [argument, array] :
       llvm::zip_equal(variants.function.getArguments(), batchInputs))
    if (isWeightArgument(argument) == ofWeights)
      parts += llvm::formatv("{0}{1}", array.type, digestOf(array));
  return digestOf(parts);
}

LogicalResult BatchRun::open() {
  FailureOr<std::vector<NamedArray>> extra = batches.labels();
  if (failed(extra) || failed(variants.inputChecks.check(batchInputs)))
    return failure();
  arrays.emplace(variants.function, batchInputs, std::move(*extra),
                 setup.data.names);
  FailureOr<Padding> found = arrays->findPadding();
  FailureOr<std::string> ofMetric = batches.metricDigest();
  if (failed(found) || failed(ofMetric))
    return failure();
  padding = std::move(*found);
  const BatchNames &names = setup.data.names;
  extraDigest = arrays->digest() + *ofMetric + layoutOf(padding) +
                (names.mask.empty() ? "" : "mask " + names.mask) +
                names.padding + names.labels +
                (names.labelShift ? std::to_string(*names.labelShift) : "");
  return success();
}

SmallVector<ArrayView> BatchRun::inputsFrom(ArrayRef<Array> state) const {
  SmallVector<ArrayView> inputs = deviceInputs;
  for (auto [argument, array] : llvm::zip(setup.data.carry, state))
    inputs[argument] = array;
  return inputs;
}

SmallVector<Array> BatchRun::stateOf(ArrayRef<Array> results) const {
  return llvm::map_to_vector(variants.carried,
                             [&](int64_t result) { return results[result]; });
}

int64_t BatchRun::countTiles(size_t result) const {
  return result == variants.tiledResult ? reference.tiled->countTiles() : 1;
}

FailureOr<ScoredRows> BatchRun::tileOf(RunOutputs &outputs, size_t result,
                                       int64_t tile,
                                       TiledResult::Room &room) const {
  const Array &whole = outputs.arrays[result];
  if (result != variants.tiledResult)
    return ScoredRows{whole};
  FailureOr<Array> rows = outputs.tiled->tile(tile, room);
  if (failed(rows))
    return failure();
  return ScoredRows{*rows, RowTiles(whole.type.getShape())[tile].first};
}

FailureOr<RunOutcome> BatchRun::runReference() {
  Candidate candidate{Candidate::Unrounded()};
  FailureOr<SmallVector<Array>> results =
      allocateResults(variants.function, variants.tiledResult);
  FailureOr<SmallVector<ArrayView>> inputs = deviceArrays.place(batchInputs);
  if (failed(results) || failed(inputs))
    return failure();
  deviceInputs = std::move(*inputs);
  SmallVector<Array> &state = states[""];
  FailureOr<RunOutcome> outcome = variants.run(
      candidate,
      {inputsFrom(state), *results, &reference.tiled.emplace(batchInputs),
       loopLimits, setup.data.carry.empty() ? 0 : number,
       /*keepsProgram=*/false, number});
  if (failed(outcome) || outcome->wasInterrupted)
    return outcome;
  reference.arrays = std::move(*results);
  for (const Array &output : reference.arrays)
    referenceRows.push_back({output});
  referenceState = std::exchange(state, stateOf(reference.arrays));
  loopLimits = loopLimitsAfter(*outcome);
  FailureOr<std::vector<PaddedElements>> found =
      variants.resultPadding.find(variants.function, batchInputs, padding);
  if (failed(found))
    return failure();
  padded = std::move(*found);
  // Untiled outputs are complete, so a bad one stops the study at once.
  if (!variants.tiledResult && failed(checkReference()))
    return failure();
  return outcome;
}

FailureOr<RunOutcome> BatchRun::estimateHarms(Run &own,
                                              ProgramVariants::Call call) {
  const auto &harms = std::get<Candidate::Harms>(own.candidate->rounding);
  FailureOr<bool> isChecked = isReferenceChecked ? true : passOverTiles({});
  if (failed(isChecked))
    return failure();
  if (!*isChecked)
    return RunOutcome{.wasInterrupted = true};
  FailureOr<Array> exact = harms.result == variants.tiledResult
                               ? reference.tiled->whole()
                               : reference.arrays[harms.result];
  if (failed(exact))
    return failure();
  if (!harms.isDivergence) {
    FailureOr<Array> unpadded = padded[harms.result].cleared(*exact);
    if (failed(unpadded))
      return failure();
    own.totals.outputs = {{distanceOf(*unpadded, *unpadded)}};
  }
  return variants.estimateHarms(*own.candidate, call, *exact,
                                padded[harms.result], own.totals);
}

FailureOr<RunOutcome> BatchRun::run(Run &own, bool keepsProgram,
                                    RankShare share) {
  const Candidate &candidate = *own.candidate;
  if (const auto *model = std::get_if<Candidate::Model>(&candidate.rounding))
    return model->runner->run(number, variants, reference.arrays, loopLimits,
                              own.outputs);
  bool carries = !setup.data.carry.empty();
  const auto *ranges = std::get_if<Candidate::Ranges>(&candidate.rounding);
  SmallVector<ArrayView> inputs =
      inputsFrom(ranges || !carries ? referenceState : states[candidate.key()]);
  ProgramVariants::Call call{
      inputs,       {},    nullptr, loopLimits, carries ? number : 0,
      keepsProgram, number};
  if (std::holds_alternative<Candidate::Harms>(candidate.rounding))
    return estimateHarms(own, call);
  // The last outputs may still be in use, as carried state or by a run that has
  // not finished.
  if (lastOutputs.empty() || carries || !started.empty()) {
    lastOutputs.clear();
    FailureOr<SmallVector<Array>> results =
        variants.tiledResult
            ? allocateResults(variants.function, variants.tiledResult)
            : deviceArrays.allocate(variants.function.getResultTypes());
    if (failed(results))
      return failure();
    lastOutputs = std::move(*results);
  }
  TiledResult tiled(batchInputs);
  call.outputs = lastOutputs;
  call.tiled = &tiled;
  if (ranges) {
    own.totals.ranges.resize(ranges->ids.size());
    return variants.profile(candidate, call, number > 0 && !carries, padding,
                            share, own.totals.ranges);
  }
  FailureOr<RunOutcome> outcome = variants.run(candidate, call);
  own.outputs = {lastOutputs, {}, std::move(tiled)};
  if (carries)
    states[candidate.key()] = stateOf(lastOutputs);
  return outcome;
}

FailureOr<bool> BatchRun::start(const Candidate &candidate, bool keepsProgram,
                                RankShare share) {
  Run own{&candidate, {.nextBatch = number + 1, .batches = 1}};
  FailureOr<RunOutcome> outcome = RunOutcome{};
  if (reference.arrays.empty())
    outcome = runReference();
  if (succeeded(outcome) && !outcome->wasInterrupted && !own.isReference())
    outcome = run(own, keepsProgram, share);
  if (failed(outcome))
    return failure();
  if (outcome->wasInterrupted)
    return false;
  own.totals.gaveUp = outcome->gaveUp;
  if (outcome->gaveUp)
    own.outputs = {};
  // Only a custom metric reads the other outputs, such as a large KV cache.
  if (variants.tiledResult) {
    own.outputs.own.clear();
    for (auto [result, output] : llvm::enumerate(own.outputs.arrays))
      if (!isMeasured(variants.function, result))
        output = reference.arrays[result];
  }
  started.push_back(std::move(own));
  return true;
}

bool BatchRun::isFull() const {
  constexpr size_t mostRuns = 16;
  constexpr int64_t mostBytes = 256 << 20;
  int64_t bytes = 0;
  for (const Run &each : started) {
    bytes += each.outputs.tiled ? each.outputs.tiled->heldBytes() : 0;
    for (auto [result, output] : llvm::enumerate(each.outputs.arrays))
      if (output.data && isMeasured(variants.function, result))
        bytes += output.bytes();
  }
  return !variants.tiledResult || started.size() >= mostRuns ||
         bytes >= mostBytes;
}

} // namespace rp
