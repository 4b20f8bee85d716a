// Measures how far a model's predictions are from the reference's.

#include "Predictions.h"

using namespace mlir;

namespace rp {
namespace {

/// Copies logits into a matrix, so that each row gets a score of its own.
FailureOr<Array> copyAsRows(const ArrayView &logits) {
  int64_t columns = logits.type.getShape().back();
  Array copy;
  if (failed(report(
          logits.type.getContext(),
          Array::allocate(logits.type.clone({logits.size() / columns, columns}))
              .moveInto(copy))))
    return failure();
  std::memcpy(copy.data, logits.data, logits.bytes());
  return copy;
}

} // namespace

FailureOr<std::unique_ptr<Predictions>>
Predictions::of(func::FuncOp function, const Settings &settings) {
  if (settings.metrics.empty())
    return std::unique_ptr<Predictions>();
  Location loc = UnknownLoc::get(function.getContext());
  for (const std::string &name : settings.metrics)
    if (std::optional<Metric> metric =
            llvm::expectedToOptional(Metric::parse(name));
        !metric || metric->kind != Metric::KL)
      return LogicalResult(emitError(loc, "the only metric of an explanation "
                                          "is 'kl', not '")
                           << name << "'");
  std::optional<size_t> result = Scorer(function, {}).resultFor(Metric::KL);
  if (!result)
    return LogicalResult(
        emitError(loc, "the metric 'kl' needs one result that holds logits; "
                       "return a dict that names it logits"));
  return std::make_unique<Predictions>(function, *result);
}

void Predictions::keep(const ArrayView &got, const ArrayView &exact) {
  mine = copyAsRows(got);
  theirs = copyAsRows(exact);
}

FailureOr<double> Predictions::divergence(const BatchArrays &arrays,
                                          ArrayRef<PaddedElements> padding,
                                          bool needsLabel) {
  ArrayRef<int64_t> shape =
      tensorLike(function.getResultTypes()[result]).getShape();
  if (failed(mine) || failed(theirs) ||
      failed(arrays.checkKnown(shape.drop_back())))
    return failure();
  ScoredOutputs outputs{SmallVector<Array>(result + 1, *mine)},
      reference{SmallVector<Array>(result + 1, *theirs)};
  FailureOr<std::vector<Score>> rows =
      Scorer(function, {})
          .score(Metric::KL, outputs, reference, arrays, padding);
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

} // namespace rp
