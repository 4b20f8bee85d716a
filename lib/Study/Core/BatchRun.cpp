// Measures candidates on one batch.

#include "BatchRun.h"

#include "Digest.h"
#include "Programs/Preparation.h"

#include "rp/Sites/Weights.h"
#include "llvm/Support/FormatVariadic.h"

#include <deque>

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

/// Refuses a reference with a NaN or `+inf`, since no error could be measured
/// against it. Masks and logarithms produce `-inf`, so that is allowed unless
/// it fills an output.
LogicalResult BatchRun::checkReference() {
  for (auto [result, array] : llvm::enumerate(unpaddedReference)) {
    if (!isMeasured(variants.function, result))
      continue;
    int64_t parts = array.size() * array.partsPerElement(),
            count = distanceOf(array, array).nonFinite;
    for (int64_t i = 0; count > 0 && i < parts; ++i)
      if (double value = array.valueAt(i);
          !(value < HUGE_VAL) || count == parts)
        return emitError(UnknownLoc::get(batches.context),
                         "with no rounding at all, ")
               << variants.resultNames[result] << " has "
               << (std::isnan(value) ? "a NaN" : "an infinity")
               << " at element " << i / array.partsPerElement() << " of batch "
               << number
               << ", so no error can be measured; use explain to find the op "
                  "that causes it";
  }
  return success();
}

/// Perplexity assumes tokens of shape [batch, length]. To detect a model that
/// takes [length, batch], this changes the first row of tokens, and then the
/// first column, and checks which outputs change.
LogicalResult BatchRun::checkOrientation() {
  func::FuncOp function = variants.function;
  std::optional<size_t> result = variants.scorer->resultFor(Metric::Perplexity);
  if (!setup.objective.measures(Metric::Perplexity) || number > 0 || !result ||
      !setup.data.carry.empty() || reference[*result].type.getRank() != 3 ||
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
    SmallVector<ArrayView> inputs(batchInputs);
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
        failed(results) ? FailureOr<RunOutcome>()
                        : variants.run(Candidate(Candidate::Unrounded()),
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
  return emitError(
      UnknownLoc::get(batches.context),
      "the model takes its tokens as [length, batch], but the metric "
      "'perplexity' assumes [batch, length]; give each position its own "
      "target, or wrap the model to take [batch, length]");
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

FailureOr<RunOutcome> BatchRun::runReference() {
  Candidate candidate{Candidate::Unrounded()};
  FailureOr<SmallVector<Array>> results = allocateResults(variants.function);
  FailureOr<SmallVector<ArrayView>> inputs = deviceArrays.place(batchInputs);
  if (failed(results) || failed(inputs))
    return failure();
  deviceInputs = std::move(*inputs);
  SmallVector<Array> &state = states[""];
  FailureOr<RunOutcome> outcome =
      variants.run(candidate, {inputsFrom(state), *results, loopLimits,
                               setup.data.carry.empty() ? 0 : number,
                               /*keepsProgram=*/false, number});
  if (failed(outcome) || outcome->wasInterrupted)
    return outcome;
  reference = std::move(*results);
  scoredReference = {reference};
  referenceState = std::exchange(state, stateOf(reference));
  loopLimits = loopLimitsAfter(*outcome);
  FailureOr<std::vector<PaddedElements>> found =
      variants.resultPadding.find(variants.function, batchInputs, padding);
  if (failed(found))
    return failure();
  padded = std::move(*found);
  for (auto [elements, output] : llvm::zip_equal(padded, reference)) {
    FailureOr<Array> cleared = elements.cleared(output);
    if (failed(cleared))
      return failure();
    unpaddedReference.push_back(*cleared);
  }
  if (failed(checkReference()) || failed(checkOrientation()))
    return failure();
  // If an output could update several arguments, it counts as an update of the
  // closest.
  for (auto [output, elements, arguments] :
       llvm::zip_equal(unpaddedReference, padded, variants.updates)) {
    OutputTotals &step = updates.emplace_back();
    for (int64_t argument : arguments) {
      FailureOr<Array> before = elements.cleared(batchInputs[argument]);
      if (failed(before))
        return failure();
      if (double change = distanceOf(*before, output).relativeTo(1);
          std::isfinite(change) && (step.argument < 0 || change < step.change))
        step = {{}, argument, change};
    }
  }
  return outcome;
}

FailureOr<RunOutcome> BatchRun::run(const Candidate &candidate,
                                    bool keepsProgram, RankShare share,
                                    Totals &totals) {
  if (const auto *model = std::get_if<Candidate::Model>(&candidate.rounding))
    return model->runner->run(number, variants.function, reference, loopLimits,
                              modelOutputs);
  bool carries = !setup.data.carry.empty();
  // The previous outputs may still be in use as carried state, so they cannot
  // be overwritten.
  if (outputs.empty() || carries) {
    outputs.clear();
    FailureOr<SmallVector<Array>> results =
        deviceArrays.allocate(variants.function.getResultTypes());
    if (failed(results))
      return failure();
    outputs = std::move(*results);
  }
  const auto *ranges = std::get_if<Candidate::Ranges>(&candidate.rounding);
  SmallVector<ArrayView> inputs =
      inputsFrom(ranges || !carries ? referenceState : states[candidate.key()]);
  ProgramVariants::Call call{
      inputs, outputs, loopLimits, carries ? number : 0, keepsProgram, number};
  if (ranges) {
    totals.ranges.resize(ranges->ids.size());
    return variants.profile(candidate, call, number > 0 && !carries, padding,
                            share, totals.ranges);
  }
  if (const auto *harms = std::get_if<Candidate::Harms>(&candidate.rounding)) {
    const Array &exact = unpaddedReference[harms->result];
    if (!harms->isDivergence)
      totals.outputs = {{distanceOf(exact, exact)}};
    return variants.estimateHarms(candidate, call, reference[harms->result],
                                  padded[harms->result], totals);
  }
  FailureOr<RunOutcome> outcome = variants.run(candidate, call);
  if (carries)
    states[candidate.key()] = stateOf(outputs);
  return outcome;
}

FailureOr<std::vector<Score>> BatchRun::score(const Metric &metric,
                                              ScoredOutputs &results,
                                              const Candidate::Model *model) {
  if (metric.kind != Metric::Custom)
    return variants.scorer->score(metric.kind, results, scoredReference,
                                  *arrays, padded);
  FailureOr<Score> own =
      model ? model->runner->model.batches->score(metric.function,
                                                  modelOutputs.own, reference)
            : batches.score(metric.function, results.arrays, reference);
  if (failed(own))
    return failure();
  return std::vector{*own};
}

LogicalResult BatchRun::addScores(const Metric &metric, ScoredOutputs &results,
                                  const Candidate::Model *model,
                                  Totals &totals) {
  std::pair key(metric.kind, metric.function);
  if (!referenceScores.contains(key)) {
    FailureOr<std::vector<Score>> own = score(metric, scoredReference, nullptr);
    if (failed(own))
      return failure();
    if (llvm::any_of(*own, [](Score each) { return !std::isfinite(each.sum); }))
      return emitError(UnknownLoc::get(batches.context),
                       "with no rounding at all, ")
             << setup.objective.describe(metric) << " is not finite on batch "
             << number << ", so no change can be measured";
    referenceScores[key] = std::move(*own);
  }
  const std::vector<Score> &theirs = referenceScores[key];
  FailureOr<std::vector<Score>> mine =
      &results == &scoredReference ? theirs : score(metric, results, model);
  if (failed(mine))
    return failure();
  if (setup.objective.scoresGenerations && metric.kind != Metric::Custom) {
    // The tokens of one text are not independent, so they are one pair.
    auto sumOf = [](ArrayRef<Score> scores) {
      Score sum{0, 0};
      for (Score each : scores)
        sum += each;
      return sum;
    };
    totals.positions = *mine;
    totals.scores.add(sumOf(*mine), sumOf(theirs));
    return success();
  }
  for (auto [own, other] : llvm::zip_equal(*mine, theirs))
    totals.scores.add(own, other);
  if (!setup.data.carry.empty())
    totals.curve = {totals.scores.sum / totals.scores.count};
  return success();
}

LogicalResult BatchRun::compare(ArrayRef<Array> results, Totals &totals) {
  totals.outputs = updates;
  std::optional<size_t> scores = variants.scorer->resultFor(Metric::Top1);
  for (auto [result, output] : llvm::enumerate(totals.outputs)) {
    if (!isMeasured(variants.function, result))
      continue;
    FailureOr<Array> mine = results[result];
    if (!padded[result].empty()) {
      FailureOr<SmallVector<Array>> fetched = deviceArrays.fetch(*mine);
      if (failed(fetched))
        return failure();
      mine = padded[result].cleared(fetched->front());
    }
    if (failed(mine))
      return failure();
    FailureOr<Distance> distance =
        deviceArrays.distanceOf(*mine, unpaddedReference[result]);
    if (failed(distance))
      return failure();
    output.distance = *distance;
    if (result != scores)
      continue;
    FailureOr<int64_t> agreeing =
        deviceArrays.countAgreements(*mine, unpaddedReference[result]);
    if (failed(agreeing))
      return failure();
    // Padded rows are zero on both sides and always agree, so they are
    // subtracted.
    int64_t columns = mine->type.getShape().back(),
            rows = mine->size() / columns,
            cleared = llvm::count_if(
                llvm::seq(rows), [&, result = result](int64_t row) {
                  return padded[result].contains(row * columns);
                });
    totals.rows = rows - cleared;
    totals.agreeingRows = *agreeing - cleared;
  }
  return success();
}

BatchRun::Outcome BatchRun::measure(const Candidate &candidate,
                                    bool keepsProgram, RankShare share) {
  Totals totals{.nextBatch = number + 1, .batches = 1};
  bool isReference =
      std::holds_alternative<Candidate::Unrounded>(candidate.rounding);
  FailureOr<RunOutcome> outcome = RunOutcome{};
  if (reference.empty())
    outcome = runReference();
  if (succeeded(outcome) && !outcome->wasInterrupted && !isReference)
    outcome = run(candidate, keepsProgram, share, totals);
  if (failed(outcome))
    return failure();
  if (outcome->wasInterrupted)
    return std::vector<Totals>();
  totals.gaveUp = outcome->gaveUp;
  bool hasOutputs =
      !totals.gaveUp &&
      !std::holds_alternative<Candidate::Ranges>(candidate.rounding) &&
      !std::holds_alternative<Candidate::Harms>(candidate.rounding);
  const auto *model = std::get_if<Candidate::Model>(&candidate.rounding);
  ArrayRef<Array> results = isReference ? reference
                            : model     ? modelOutputs.aligned
                                        : outputs;
  if (hasOutputs && !isReference && failed(compare(results, totals)))
    return failure();
  std::vector<Totals> all(candidate.keys.size(), totals);
  if (!hasOutputs || candidate.metrics.empty())
    return all;

  FailureOr<SmallVector<Array>> fetched = deviceArrays.fetch(results);
  if (failed(fetched))
    return failure();
  ScoredOutputs own{std::move(*fetched)};
  for (auto [metric, each] : llvm::zip_equal(candidate.metrics, all))
    if (failed(addScores(metric, isReference ? scoredReference : own, model,
                         each)))
      return failure();
  return all;
}

} // namespace rp
