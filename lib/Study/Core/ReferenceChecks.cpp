// Checks that errors can be measured against a batch's reference.

#include "BatchRun.h"

#include "Programs/Preparation.h"

#include "rp/Sites/Weights.h"

#include <deque>

using namespace mlir;

namespace rp {

/// Refuses a reference with a NaN or `+inf`, since no error could be measured
/// against it. Masks and logarithms produce `-inf`, so that is allowed unless
/// it fills an output.
LogicalResult BatchRun::checkValues(size_t result, ScoredRows &rows,
                                    int64_t &nonFinite) {
  FailureOr<Array> array = rows.withoutPadding(padded[result]);
  if (failed(array))
    return failure();
  auto refuse = [&](StringRef what, int64_t element) -> LogicalResult {
    ArrayRef<int64_t> shape = reference.arrays[result].type.getShape();
    Dims position;
    for (auto [size, stride] : llvm::zip(shape, stridesOf(shape)))
      position.push_back(element / stride % size);
    return emitError(UnknownLoc::get(batches.context),
                     "with no rounding at all, ")
           << variants.resultNames[result] << " has " << what << " at ["
           << position << "] in batch " << number
           << ", so no error can be measured; use explain to find the op that "
              "causes it";
  };
  int64_t parts = array->partsPerElement(),
          count = distanceOf(*array, *array).nonFinite;
  if (std::optional<int64_t> part =
          count > 0 ? findNaNOrPlusInfinity(*array) : std::nullopt)
    return refuse(std::isnan(array->valueAt(*part)) ? "a NaN" : "an infinity",
                  rows.first + *part / parts);
  nonFinite += count;
  if (count > 0 && nonFinite == reference.arrays[result].size() * parts)
    return refuse("an infinity", 0);
  return success();
}

/// Perplexity assumes tokens of shape [batch, length]. To detect a model that
/// takes [length, batch], this changes the first row of tokens, and then the
/// first column, and checks which outputs change.
LogicalResult BatchRun::checkOrientation() {
  func::FuncOp function = variants.function;
  std::optional<size_t> result = variants.scorer->resultFor(Metric::Perplexity);
  if (!setup.objective.measures(Metric::Perplexity) || number > 0 || !result ||
      !setup.data.carry.empty() ||
      reference.arrays[*result].type.getRank() != 3 ||
      function->getParentOp()->hasAttr(labelsAttrName))
    return success();
  ArrayRef<int64_t> shape = reference.arrays[*result].type.getShape();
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
    FailureOr<SmallVector<Array>> results =
        allocateResults(function, variants.tiledResult);
    if (failed(results))
      return failure();
    RunOutputs outputs{*results, {}, TiledResult(batchInputs)};
    FailureOr<RunOutcome> outcome =
        variants.run(Candidate(Candidate::Unrounded()),
                     {inputs, *results, &*outputs.tiled, loopLimits});
    if (failed(outcome) || outcome->wasInterrupted)
      return outcome;
    bool reachesOthers = false;
    TiledResult::Room room, referenceRoom;
    for (int64_t tile = 0; tile < countTiles(*result) && !reachesOthers;
         ++tile) {
      FailureOr<ScoredRows> got = tileOf(outputs, *result, tile, room),
                            exact =
                                tileOf(reference, *result, tile, referenceRoom);
      if (failed(got) || failed(exact))
        return failure();
      int64_t width = shape[2] * bytesOf(got->values.partType());
      for (int64_t row = 0; row < got->values.size() / shape[2]; ++row)
        reachesOthers |=
            !isFirst(got->first / shape[2] + row) &&
            std::memcmp(got->values.data + row * width,
                        exact->values.data + row * width, width) != 0;
    }
    if (reachesOthers != (axis == 0))
      return success();
  }
  return emitError(
      UnknownLoc::get(batches.context),
      "the model takes its tokens as [length, batch], but the metric "
      "'perplexity' assumes [batch, length]; give each position its own "
      "target, or wrap the model to take [batch, length]");
}

LogicalResult BatchRun::checkReference() {
  for (auto [result, rows] : llvm::enumerate(referenceRows))
    if (int64_t nonFinite = 0; result != variants.tiledResult &&
                               isMeasured(variants.function, result) &&
                               failed(checkValues(result, rows, nonFinite)))
      return failure();
  if (failed(checkOrientation()))
    return failure();
  // If an output could update several arguments, it counts as an update of the
  // closest.
  for (auto [rows, elements, arguments] :
       llvm::zip_equal(referenceRows, padded, variants.updates)) {
    OutputTotals &step = updates.emplace_back();
    for (int64_t argument : arguments) {
      FailureOr<Array> before = elements.cleared(batchInputs[argument]),
                       after = rows.withoutPadding(elements);
      if (failed(before) || failed(after))
        return failure();
      if (double change = distanceOf(*before, *after).relativeTo(1);
          std::isfinite(change) && (step.argument < 0 || change < step.change))
        step = {{}, argument, change};
    }
  }
  isReferenceChecked = true;
  return success();
}

} // namespace rp
