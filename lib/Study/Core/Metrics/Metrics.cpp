// The built-in metrics, and the confidence interval of any metric.

#include "Metrics.h"

#include "../Programs/Preparation.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Sites/Names.h"

using namespace mlir;

namespace rp {
namespace {

/// The built-in metrics, in the order of `Metric::Kind`.
constexpr StringLiteral metricNames[] = {"perplexity", "kl", "top1", "sqnr",
                                         "loss"};

/// With fewer degrees of freedom, an interval would reach hundreds of standard
/// errors to each side, and so none is given.
constexpr double leastFreedom = 0.5;

/// The 97.5th percentile of Student's t distribution, for `leastFreedom` or
/// more degrees of freedom. It uses the Cornish-Fisher expansion where that is
/// accurate to three digits, and a table elsewhere.
double studentsT(double freedom) {
  // The percentiles for 0.5, 1, 1.5 and so on.
  constexpr double few[] = {164.558, 12.706, 6.017, 4.303, 3.575,
                            3.182,   2.940,  2.776, 2.659, 2.571};
  if (2 * freedom > std::size(few))
    return 1.95996 +
           (2.37227 + (2.8225 + 2.5558 / freedom) / freedom) / freedom;
  double below = std::floor(2 * freedom) / 2;
  auto place = static_cast<size_t>(2 * below) - 1;
  if (freedom == below)
    return few[place];
  // The percentile's logarithm is nearly linear in 1 / freedom.
  double share = (1 / below - 1 / freedom) / (1 / below - 1 / (below + 0.5));
  return few[place] * std::pow(few[place + 1] / few[place], share);
}

/// Whether `x` comes from convolutions alone, and has their features on axis 1.
bool hasChannelsFirst(Value x) {
  SetVector<Value> reached;
  reached.insert(x);
  bool hasFound = false;
  for (size_t i = 0; i < reached.size() && rankOf(x) > 2; ++i) {
    Operation *op = reached[i].getDefiningOp();
    if (auto convolution = dyn_cast_if_present<ConvolutionOp>(op))
      hasFound |= convolution.getDimensionNumbers().getOutput()[1] == 1 &&
                  shapeOf(convolution)[1] == shapeOf(x)[1];
    else if (op && isContraction(op))
      return false;
    else if (op && !isa<TransposeOp>(op))
      reached.insert_range(op->getOperands());
  }
  return hasFound;
}

} // namespace

std::string Objective::describe(const Metric &metric) const {
  return metrics.size() > 1 ? "the metric '" + metric.name + "'" : "the metric";
}

Metric Metric::builtIn(Kind kind) { return {kind, metricNames[kind].str()}; }

llvm::Expected<Metric> Metric::parse(StringRef name) {
  std::string plain = name.trim().lower();
  llvm::erase_if(plain, [](char c) { return StringRef("-_ ").contains(c); });
  StringRef word = plain;
  word.consume_back("divergence") || word.consume_back("agreement");
  if (const auto *found = llvm::find(metricNames, word);
      found != std::end(metricNames))
    return builtIn(static_cast<Kind>(found - metricNames));
  return llvm::createStringError("unknown metric '" + name +
                                 "'; the metrics are " +
                                 llvm::join(ArrayRef(metricNames), ", "));
}

MetricResult summarize(const Metric &metric, const Totals &totals,
                       bool isExact) {
  const PairedScores &scores = totals.scores;
  auto valueOf = [&](double mean) {
    switch (metric.kind) {
    case Metric::Perplexity:
      return std::exp(mean);
    case Metric::KL:
      return std::max(mean, 0.0);
    case Metric::Top1:
      return std::clamp(mean, 0.0, 1.0);
    case Metric::SQNR:
      return -10 * std::log10(std::max(mean, 0.0));
    case Metric::Loss:
    case Metric::Custom:
      break;
    }
    return mean;
  };
  double mean = totals.gaveUp ? NAN : scores.sum / scores.count;
  MetricResult result{metric.name, valueOf(mean),
                      valueOf(scores.referenceSum / scores.referenceCount)};
  auto distanceAt = [&](double at) {
    double distance =
        metric.kind == Metric::SQNR
            ? std::sqrt(std::max(at, 0.0))
            : std::abs(valueOf(at) - result.reference) /
                  (result.reference == 0 ? 1 : std::abs(result.reference));
    return std::isnan(distance) ? HUGE_VAL : distance;
  };
  result.distance = result.cautiousDistance = distanceAt(mean);
  for (double point : totals.curve)
    result.curve.push_back(valueOf(point));
  for (Score position : totals.positions)
    result.byPosition.push_back(valueOf(position.sum / position.count));
  if (isExact || !std::isfinite(mean + scores.differenceSquares))
    result.leastDistance = result.greatestDistance = result.distance;
  double pairs = scores.effectivePairs();
  result.isLopsided = scores.pairs > 1 && pairs - 1 < leastFreedom;
  if (pairs - 1 < leastFreedom ||
      !std::isfinite(mean + scores.differenceSquares))
    return result;

  // The standard error of a ratio of two sums. A heavy pair pulls the mean
  // towards itself, which hides its residual. If each pair's variance is
  // proportional to its count, pairs / (pairs - 1) makes up for that exactly,
  // and pairs - 1 is at most Satterthwaite's degrees of freedom.
  double gap = scores.differences / scores.count;
  double spread =
      std::sqrt(std::max(scores.differenceSquares -
                             2 * gap * scores.differenceCountProducts +
                             gap * gap * scores.countSquares,
                         0.0) *
                pairs / (pairs - 1)) /
      scores.count;
  double reach = studentsT(pairs - 1) * spread;
  // The rule of three: an event that did not occur in n cases has a 95% upper
  // bound of 3/n.
  if (!isExact && spread == 0 &&
      (metric.kind == Metric::Top1 || metric.kind == Metric::Custom))
    reach = std::max(std::abs(mean), 1 / scores.count) * 3 / scores.count;
  result.greatestDistance =
      std::max(distanceAt(mean - reach), distanceAt(mean + reach));
  result.leastDistance =
      std::abs(mean - scores.referenceSum / scores.referenceCount) <= reach
          ? 0
          : std::min(distanceAt(mean - reach), distanceAt(mean + reach));
  result.interval = std::minmax({valueOf(mean - reach), valueOf(mean + reach)});
  // For perplexity, only a rise counts as worse.
  result.cautiousDistance = std::max(
      {result.distance, distanceAt(mean + spread),
       metric.kind == Metric::Perplexity ? 0 : distanceAt(mean - spread)});
  return result;
}

std::optional<int64_t> batchesForConclusion(const MetricResult &result,
                                            const Totals &totals,
                                            double tolerance) {
  constexpr int64_t mostBatches = 1'000'000'000;
  if (!result.interval)
    return std::nullopt;
  // The interval narrows with the square root of the amount of data, and as
  // Student's t falls.
  double pairs = totals.scores.effectivePairs();
  auto reachWith = [&](int64_t batches) {
    double times =
        static_cast<double>(batches) / static_cast<double>(totals.batches);
    return (result.greatestDistance - result.distance) / std::sqrt(times) *
           studentsT(pairs * times - 1) / studentsT(pairs - 1);
  };
  // The estimate is rough, so the steps keep two significant digits.
  for (int64_t batches = 2, step = 1; batches < mostBatches; batches += step) {
    if (batches > totals.batches &&
        reachWith(batches) <= std::abs(tolerance - result.distance))
      return batches;
    step *= batches == 100 * step ? 10 : 1;
  }
  return std::nullopt;
}

Scorer::Scorer(func::FuncOp function, ArrayRef<int64_t> carried)
    : loc(function->getParentOp()->getLoc()) {
  for (auto [number, result] : llvm::enumerate(function.getResultTypes()))
    if (RankedTensorType type = tensorLike(result);
        isMeasured(function, number) &&
        !llvm::is_contained(carried, static_cast<int64_t>(number)))
      candidates.push_back(
          {number, pathOfResult(function, number), type,
           !hasChannelsFirst(returnedBy(function.getBody())[number])});
}

SmallVector<const Scorer::Result *>
Scorer::resultsFor(Metric::Kind metric) const {
  SmallVector<const Result *> fitting;
  for (const Result &result : candidates) {
    RankedTensorType type = result.type;
    bool fits =
        metric == Metric::SQNR ||
        (isFloat(type.getElementType()) &&
         (metric == Metric::Loss
              ? type.getRank() == 0
              : type.getRank() > 1 && result.hasClassesLast &&
                    type.getShape().back() > 1 && type.getNumElements() > 0));
    if (fits && StringRef(result.name)
                    .ends_with(metric == Metric::Loss ? ".loss" : ".logits"))
      return {&result};
    if (fits)
      fitting.push_back(&result);
  }
  // If the program returns logits, SQNR measures those and not the loss.
  if (metric == Metric::SQNR && resultsFor(Metric::KL).size() == 1)
    return resultsFor(Metric::KL);
  return fitting;
}

std::optional<size_t> Scorer::resultFor(Metric::Kind metric) const {
  SmallVector<const Result *> fitting = resultsFor(metric);
  return fitting.size() == 1 ? std::optional(fitting.front()->number)
                             : std::nullopt;
}

FailureOr<MetricSum> Scorer::start(Metric::Kind metric,
                                   const BatchArrays &arrays,
                                   ArrayRef<PaddedElements> padding,
                                   bool scoresEachRow) {
  SmallVector<const Result *> fitting = resultsFor(metric);
  if (fitting.size() != 1) {
    InFlightDiagnostic error = emitError(loc, "the metric '");
    error << metricNames[metric] << "' ";
    if (fitting.empty())
      error << (metric == Metric::Loss
                    ? "needs a result that is one float"
                    : "needs a float result whose last axis has the scores of "
                      "each example, token or pixel");
    else
      error << "could read " << fitting[0]->name << " or " << fitting[1]->name
            << "; to choose one, return a dict that names it "
            << (metric == Metric::Loss ? "loss" : "logits");
    return LogicalResult(error);
  }
  size_t number = fitting.front()->number;
  RankedTensorType type = fitting.front()->type;
  ArrayRef<int64_t> shape = type.getShape();
  if (!shape.empty() && failed(arrays.checkKnown(shape.drop_back())))
    return failure();
  if (metric != Metric::SQNR && metric != Metric::Loss &&
      padding[number].splitsRows(shape.back()))
    return LogicalResult(
        emitError(loc, "the metric '")
        << metricNames[metric] << "' takes the classes on the last axis, but "
        << fitting.front()->name
        << " has padding along that axis; return the classes last, or set "
           "mask_name to 'none' if the padded positions are classes too");
  FailureOr<Targets> targets = Targets();
  if (metric == Metric::Perplexity)
    targets = arrays.findTargets(shape.drop_back(), shape.back());
  if (failed(targets))
    return failure();
  if (scoresEachRow)
    type = type.clone({product(shape.drop_back()), shape.back()});
  return MetricSum(metric, number, type, std::move(*targets), padding[number],
                   programs);
}

FailureOr<std::vector<Score>> Scorer::finish(MetricSum &sum) const {
  if (sum.hasProbabilities)
    return LogicalResult(emitError(loc, "the metric '")
                         << metricNames[sum.metric]
                         << "' takes logits, but the rows of "
                         << resultsFor(sum.metric).front()->name
                         << " are probabilities; return their logarithms");
  return std::move(sum.scores);
}

} // namespace rp
