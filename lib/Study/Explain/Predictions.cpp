// Measures how far a model's predictions are from the reference's.

#include "Predictions.h"

#include "../Core/Programs/FixedValues.h"
#include "LayerStructure.h"

#include "rp/Sites/Names.h"
#include "rp/Sites/Sites.h"

using namespace mlir;

namespace rp {
namespace {

/// Whether the result is named as logits, or comes from a vocabulary head.
bool holdsLogits(func::FuncOp function, size_t result) {
  Operation *source =
      behindViews(returnedBy(function.getBody())[result]).getDefiningOp();
  return StringRef(pathOfResult(function, result)).ends_with(".logits") ||
         (source &&
          llvm::is_contained(
              findHeadsAndRouters(function->getParentOfType<ModuleOp>()),
              std::pair(mainOpOf(source), StringRef(mark::head))));
}

} // namespace

FailureOr<std::unique_ptr<Predictions>>
Predictions::of(func::FuncOp function, const BatchArrays &arrays,
                const Settings &settings, bool isDefault) {
  std::optional<size_t> result = Scorer(function, {}).resultFor(Metric::KL);
  if (settings.metrics.empty() &&
      !(isDefault && result && holdsLogits(function, *result)))
    return std::unique_ptr<Predictions>();
  Location loc = UnknownLoc::get(function.getContext());
  for (const std::string &name : settings.metrics)
    if (std::optional<Metric> metric =
            llvm::expectedToOptional(Metric::parse(name));
        !metric || metric->kind != Metric::KL)
      return LogicalResult(emitError(loc, "the only metric of an explanation "
                                          "is 'kl', not '")
                           << name << "'");
  if (!result)
    return LogicalResult(
        emitError(loc, "the metric 'kl' needs one result that holds logits; "
                       "return a dict that names it logits"));
  return std::make_unique<Predictions>(function, arrays, *result,
                                       !settings.labelName.empty());
}

FailureOr<ScoredRows> Predictions::copyOf(const ArrayView &logits) {
  Array copy;
  if (failed(report(logits.type.getContext(),
                    Array::allocate(logits.type).moveInto(copy))))
    return failure();
  std::memcpy(copy.data, logits.data, logits.bytes());
  return ScoredRows{copy};
}

FailureOr<double> Predictions::divergence(ArrayRef<PaddedElements> padding) {
  ArrayRef<int64_t> shape =
      tensorLike(function.getResultTypes()[result]).getShape();
  if (failed(mine) || failed(theirs))
    return failure();
  FailureOr<MetricSum> sum =
      scorer.start(Metric::KL, arrays, padding, /*scoresEachRow=*/true);
  if (failed(sum) || failed(sum->add(*mine, *theirs)))
    return failure();
  FailureOr<std::vector<Score>> rows = scorer.finish(*sum);
  if (failed(rows))
    return failure();
  FailureOr<Targets> targets = Targets{std::vector<int64_t>(rows->size())};
  if (needsLabel)
    targets = arrays.findTargets(shape.drop_back(), shape.back());
  if (failed(targets))
    return failure();
  Score total{0, 0};
  for (auto [row, target] : llvm::zip_equal(*rows, targets->classes))
    if (target >= 0)
      total = {total.sum + row.sum, total.count + row.count};
  if (total.count == 0)
    return LogicalResult(emitError(UnknownLoc::get(function.getContext()),
                                   "the batch has no position to predict"));
  return std::max(total.sum / total.count, 0.0);
}

FailureOr<std::optional<LogProbabilityGap>>
Predictions::gapOfTokens(ArrayRef<PaddedElements> padding) {
  ArrayRef<int64_t> shape =
      tensorLike(function.getResultTypes()[result]).getShape();
  if (shape.size() < 3 ||
      !(needsLabel || arrays.predictsNextTokens(shape.drop_back())))
    return std::optional<LogProbabilityGap>();
  int64_t columns = shape.back();
  FailureOr<Targets> targets = arrays.findTargets(shape.drop_back(), columns);
  if (failed(targets))
    return failure();
  LogProbabilityGap gap;
  for (auto [number, target] : llvm::enumerate(targets->classes)) {
    auto row = static_cast<int64_t>(number);
    if (target < 0 || padding[result].contains(row * columns) ||
        padding[result].contains((row + targets->isShifted) * columns))
      continue;
    auto logProbability = [&, target = target](const ScoredRows &side) {
      return side.values.valueAt(row * columns + target) -
             side.logSums->valueAt(row);
    };
    double own = logProbability(*mine), other = logProbability(*theirs),
           change = own == other ? 0 : own - other;
    ++gap.tokens;
    gap.mean += change;
    gap.meanMagnitude += std::abs(change);
    gap.largestMagnitude = std::max(gap.largestMagnitude, std::abs(change));
  }
  gap.mean /= static_cast<double>(gap.tokens);
  gap.meanMagnitude /= static_cast<double>(gap.tokens);
  return gap.tokens > 0 ? std::optional(gap) : std::nullopt;
}

} // namespace rp
