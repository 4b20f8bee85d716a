// Measures trials on one batch.

#include "Visit.h"

#include "Ledger.h"

#include "rp/Transforms/Marks.h"
#include "rp/Transforms/Names.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

std::string Visit::digest(bool ofWeights) const {
  std::string parts;
  for (auto [argument, array] :
       llvm::zip_equal(experiment.function.getArguments(), given))
    if (isWeightArgument(argument) == ofWeights)
      parts += llvm::formatv(
          "{0}{1}", array.type,
          digestOf({array.data, static_cast<size_t>(array.bytes())}));
  return digestOf(parts);
}

SmallVector<ArrayView> Visit::inputsFrom(ArrayRef<Array> state) const {
  SmallVector<ArrayView> inputs = placed;
  for (auto [argument, array] : llvm::zip(options.carry, state))
    inputs[argument] = array;
  return inputs;
}

SmallVector<Array> Visit::stateOf(ArrayRef<Array> results) const {
  return llvm::map_to_vector(experiment.carried,
                             [&](int64_t result) { return results[result]; });
}

FailureOr<RunOutcome> Visit::runReference() {
  Trial trial(Trial::Unrounded(), Metric::None);
  FailureOr<SmallVector<Array>> results = allocateResults(experiment.function);
  FailureOr<SmallVector<ArrayView>> inputs = bench.place(given);
  if (failed(results) || failed(inputs))
    return failure();
  placed = std::move(*inputs);
  SmallVector<Array> &state = states[""];
  FailureOr<RunOutcome> outcome =
      experiment.run(trial, {inputsFrom(state), *results, loopLimits,
                             options.carry.empty() ? 0 : number});
  if (failed(outcome) || outcome->wasInterrupted)
    return outcome;
  reference = std::move(*results);
  referenceState = std::exchange(state, stateOf(reference));
  loopLimits = loopLimitsAfter(*outcome);
  // Of the arguments that an output is made from, it updates the nearest.
  for (auto [output, arguments] :
       llvm::zip_equal(reference, experiment.updates)) {
    OutputTally &step = steps.emplace_back();
    for (int64_t argument : arguments)
      if (double change = distanceOf(given[argument], output).relativeTo(1);
          std::isfinite(change) && (step.argument < 0 || change < step.change))
        step = {{}, argument, change};
  }
  return outcome;
}

FailureOr<RunOutcome> Visit::run(const Trial &trial, bool isKept,
                                 Tally &tally) {
  bool carries = !options.carry.empty();
  // What is carried lives on, and cannot be written over.
  if (outputs.empty() || carries) {
    outputs.clear();
    FailureOr<SmallVector<Array>> results =
        bench.allocate(experiment.function.getResultTypes());
    if (failed(results))
      return failure();
    outputs = std::move(*results);
  }
  const auto *ranges = std::get_if<Trial::Ranges>(&trial.rounding);
  SmallVector<ArrayView> inputs =
      inputsFrom(ranges || !carries ? referenceState : states[trial.key]);
  Experiment::Call call{inputs, outputs, loopLimits, carries ? number : 0,
                        isKept};
  if (ranges) {
    tally.ranges.resize(ranges->ids.size());
    return experiment.profile(trial, call, number > 0 && !carries,
                              tally.ranges);
  }
  FailureOr<RunOutcome> outcome = experiment.run(trial, call);
  if (carries)
    states[trial.key] = stateOf(outputs);
  return outcome;
}

FailureOr<std::vector<Score>> Visit::score(Metric metric,
                                           ArrayRef<Array> results) {
  FailureOr<SmallVector<Array>> fetched = bench.fetch(results);
  if (failed(fetched))
    return failure();
  results = *fetched;
  if (metric == Metric::Custom) {
    FailureOr<Score> own = batches.score(results, reference);
    if (failed(own))
      return failure();
    return std::vector{*own};
  }
  if (!integers) {
    integers = batches.labels();
    if (!integers)
      return failure();
    for (auto [argument, array] :
         llvm::zip_equal(experiment.function.getArguments(), given))
      if (Type element = array.type.getElementType();
          !isWeightArgument(argument) &&
          (isInteger(element) ||
           (isBool(element) && StringRef(pathOf(argument)).contains("mask"))))
        integers->push_back({pathOf(argument), array});
  }
  return experiment.scorer->score(metric, results, reference, *integers);
}

LogicalResult Visit::compare(ArrayRef<Array> results, Tally &tally) {
  tally.outputs = steps;
  for (auto [output, mine, theirs] :
       llvm::zip_equal(tally.outputs, results, reference)) {
    if (!isFloat(mine.partType()))
      continue;
    FailureOr<Distance> distance = bench.distanceOf(mine, theirs);
    if (failed(distance))
      return failure();
    output.distance = *distance;
  }
  if (std::optional<size_t> number = findScores(results)) {
    const Array &scores = results[*number];
    FailureOr<int64_t> agreeing =
        bench.countAgreements(scores, reference[*number]);
    if (failed(agreeing))
      return failure();
    tally.rows = scores.size() / scores.type.getShape().back();
    tally.agreeingRows = *agreeing;
  }
  return success();
}

Visit::Outcome Visit::measure(const Trial &trial, bool isKept) {
  Tally tally{.next = number + 1, .batches = 1};
  bool isReference = std::holds_alternative<Trial::Unrounded>(trial.rounding);
  FailureOr<RunOutcome> outcome = RunOutcome{};
  if (reference.empty())
    outcome = runReference();
  if (succeeded(outcome) && !outcome->wasInterrupted && !isReference)
    outcome = run(trial, isKept, tally);
  if (failed(outcome))
    return failure();
  if (outcome->wasInterrupted)
    return std::optional<Tally>();
  tally.gaveUp = outcome->gaveUp;
  if (tally.gaveUp || std::holds_alternative<Trial::Ranges>(trial.rounding))
    return std::optional(tally);
  if (!isReference && failed(compare(outputs, tally)))
    return failure();
  if (trial.metric == Metric::None)
    return std::optional(tally);

  if (!referenceScores.contains(trial.metric)) {
    FailureOr<std::vector<Score>> own = score(trial.metric, reference);
    if (failed(own))
      return failure();
    referenceScores[trial.metric] = std::move(*own);
  }
  const std::vector<Score> &theirs = referenceScores[trial.metric];
  FailureOr<std::vector<Score>> mine =
      isReference ? theirs : score(trial.metric, outputs);
  if (failed(mine))
    return failure();
  for (auto [own, other] : llvm::zip_equal(*mine, theirs))
    tally.scores.add(own, other);
  if (!options.carry.empty())
    tally.curve = {tally.scores.sum / tally.scores.count};
  return std::optional(tally);
}

} // namespace rp
