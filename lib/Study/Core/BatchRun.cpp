// Measures trials on one batch.

#include "BatchRun.h"

#include "ResultStore.h"

#include "rp/Transforms/Weights.h"
#include "llvm/Support/FormatVariadic.h"

#include <deque>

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

LogicalResult Visit::open() {
  FailureOr<std::vector<NamedArray>> extra = batches.labels();
  if (failed(extra) || failed(experiment.requirements.check(given)))
    return failure();
  arrays.emplace(experiment.function, given, std::move(*extra), options.names);
  FailureOr<Padding> found = arrays->findPadding();
  FailureOr<std::string> ofMetric = batches.metricDigest();
  if (failed(found) || failed(ofMetric))
    return failure();
  padding = std::move(*found);
  const BatchNames &names = options.names;
  beyondInputs = arrays->digest() + *ofMetric + layoutOf(padding) +
                 (names.mask.empty() ? "" : "mask " + names.mask) +
                 names.padding + names.labels +
                 (names.labelShift ? std::to_string(*names.labelShift) : "");
  return success();
}

/// No format can be judged against such a reference. `-inf` is a number like
/// any other, which masks and logarithms give.
LogicalResult Visit::checkReference() {
  for (auto [result, array] : llvm::enumerate(judged)) {
    if (!isJudged(experiment.function, result))
      continue;
    int64_t parts = array.size() * array.partsPerElement(),
            count = distanceOf(array, array).nonFinite;
    for (int64_t i = 0; count > 0 && i < parts; ++i)
      if (double value = array.valueAt(i);
          !(value < HUGE_VAL) || count == parts)
        return emitError(UnknownLoc::get(batches.context),
                         "with no rounding at all, ")
               << experiment.resultNames[result] << " has "
               << (std::isnan(value) ? "a NaN" : "an infinity")
               << " at element " << i / array.partsPerElement() << " of batch "
               << number
               << ", so there is nothing to measure against; explain finds "
                  "where that starts";
  }
  return success();
}

/// A perplexity takes tokens as [batch, length]. A model that takes [length,
/// batch] shows that by what a change of its first row or column reaches.
LogicalResult Visit::checkOrientation() {
  func::FuncOp function = experiment.function;
  std::optional<size_t> result =
      experiment.scorer->resultFor(Metric::Perplexity);
  if (options.metric != Metric::Perplexity || number > 0 || !result ||
      !options.carry.empty() || reference[*result].type.getRank() != 3 ||
      function->getParentOp()->hasAttr(labelsAttrName))
    return success();
  const Array &scores = reference[*result];
  ArrayRef<int64_t> shape = scores.type.getShape();
  FailureOr<Targets> targets = arrays->findTargets(shape.drop_back(), shape[2]);
  if (failed(targets) || !targets->isShifted || shape[0] < 2 || shape[1] < 2)
    return targets;
  for (int64_t axis : {0, 1}) {
    auto isFirst = [&](int64_t token) {
      return (axis == 0 ? token / shape[1] : token % shape[1]) == 0;
    };
    SmallVector<ArrayView> inputs(given);
    std::deque<std::string> changed;
    for (auto [argument, array] : llvm::zip(function.getArguments(), inputs)) {
      if (isWeightArgument(argument) || !isInteger(array.partType()) ||
          array.type.getShape() != shape.drop_back())
        continue;
      array.data = changed.emplace_back(array.data, array.bytes()).data();
      int64_t width = bytesOf(array.partType()),
              next = axis == 0 ? shape[1] : 1;
      for (int64_t token :
           llvm::make_filter_range(llvm::seq(array.size()), isFirst))
        std::memcpy(array.data + token * width,
                    array.data + (token + next) * width, width);
    }
    FailureOr<SmallVector<Array>> results = allocateResults(function);
    FailureOr<RunOutcome> outcome =
        failed(results)
            ? FailureOr<RunOutcome>()
            : experiment.run(Trial(Trial::Unrounded(), Metric::None),
                             {inputs, *results, loopLimits, 0});
    if (failed(outcome) || outcome->wasInterrupted)
      return outcome;
    int64_t row = shape[2] * bytesOf(scores.partType());
    bool reachesOthers =
        llvm::any_of(llvm::seq(shape[0] * shape[1]), [&](int64_t token) {
          return !isFirst(token) &&
                 std::memcmp(scores.data + token * row,
                             (*results)[*result].data + token * row, row) != 0;
        });
    if (reachesOthers != (axis == 0))
      return success();
  }
  return emitError(UnknownLoc::get(batches.context),
                   "the model takes its tokens as [length, batch], so give the "
                   "metric 'perplexity' each position's own target, or wrap "
                   "the model to take [batch, length]");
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
  FailureOr<std::vector<PaddedElements>> found =
      experiment.resultPadding.find(experiment.function, given, padding);
  if (failed(found))
    return failure();
  padded = std::move(*found);
  for (auto [elements, output] : llvm::zip_equal(padded, reference)) {
    FailureOr<Array> cleared = elements.cleared(output);
    if (failed(cleared))
      return failure();
    judged.push_back(*cleared);
  }
  if (failed(checkReference()) || failed(checkOrientation()))
    return failure();
  // Of the arguments that an output is made from, it updates the nearest.
  for (auto [output, elements, arguments] :
       llvm::zip_equal(judged, padded, experiment.updates)) {
    OutputTally &step = steps.emplace_back();
    for (int64_t argument : arguments) {
      FailureOr<Array> before = elements.cleared(given[argument]);
      if (failed(before))
        return failure();
      if (double change = distanceOf(*before, output).relativeTo(1);
          std::isfinite(change) && (step.argument < 0 || change < step.change))
        step = {{}, argument, change};
    }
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
    return experiment.profile(trial, call, number > 0 && !carries, padding,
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
  return experiment.scorer->score(metric, results, reference, *arrays, padded);
}

LogicalResult Visit::compare(ArrayRef<Array> results, Tally &tally) {
  tally.outputs = steps;
  std::optional<size_t> scores = experiment.scorer->resultFor(Metric::Top1);
  for (auto [result, output] : llvm::enumerate(tally.outputs)) {
    if (!isJudged(experiment.function, result))
      continue;
    FailureOr<Array> mine = results[result];
    if (!padded[result].empty()) {
      FailureOr<SmallVector<Array>> fetched = bench.fetch(*mine);
      if (failed(fetched))
        return failure();
      mine = padded[result].cleared(fetched->front());
    }
    if (failed(mine))
      return failure();
    FailureOr<Distance> distance = bench.distanceOf(*mine, judged[result]);
    if (failed(distance))
      return failure();
    output.distance = *distance;
    if (result != scores)
      continue;
    FailureOr<int64_t> agreeing = bench.countAgreements(*mine, judged[result]);
    if (failed(agreeing))
      return failure();
    // The rows that were cleared agree.
    int64_t columns = mine->type.getShape().back(),
            rows = mine->size() / columns,
            cleared = llvm::count_if(
                llvm::seq(rows), [&, result = result](int64_t row) {
                  return padded[result].contains(row * columns);
                });
    tally.rows = rows - cleared;
    tally.agreeingRows = *agreeing - cleared;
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
    if (llvm::any_of(*own, [](Score each) { return !std::isfinite(each.sum); }))
      return LogicalResult(
          emitError(
              UnknownLoc::get(batches.context),
              "with no rounding at all, the metric is not finite on batch ")
          << number << ", so there is nothing to measure against");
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
