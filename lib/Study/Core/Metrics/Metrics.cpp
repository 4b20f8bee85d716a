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

/// Whether each row sums to 1. Applying a softmax to such rows would hide the
/// error.
bool areProbabilities(const ArrayView &scores) {
  int64_t columns = scores.type.getShape().back();
  double sum = 0;
  for (int64_t i = 0; i < scores.size(); ++i) {
    sum += scores.valueAt(i);
    if (scores.valueAt(i) < 0 ||
        ((i + 1) % columns == 0 && std::abs(std::exchange(sum, 0) - 1) > 0.01))
      return false;
  }
  return true;
}

/// Builds an f64 for each row. It gets each array of logits as an f64 matrix,
/// and each array with a figure for each row as it is.
using RowBody = Value (*)(TensorBuilder &, ArrayRef<Value>);

Value foldRows(TensorBuilder &b, StringRef combiner, Value x, double first) {
  return b.reduce(combiner, x,
                  b.splat(scalarOf(elementOf(x)), b.getF64FloatAttr(first)), 1);
}

Value subtractFromRows(TensorBuilder &b, Value x, Value ofRow) {
  return b.make<SubtractOp>(x, b.broadcast(ofRow, shapeOf(x), 0));
}

Value buildLogSums(TensorBuilder &b, ArrayRef<Value> inputs) {
  Value logits = inputs[0],
        top = foldRows(b, MaximumOp::getOperationName(), logits, -HUGE_VAL),
        powers = b.make<ExpOp>(subtractFromRows(b, logits, top));
  return b.make<AddOp>(
      top, b.make<LogOp>(foldRows(b, AddOp::getOperationName(), powers, 0)));
}

/// The inputs are the logits and their log-sum-exps, and then the reference's.
Value buildDivergences(TensorBuilder &b, ArrayRef<Value> inputs) {
  Value logQ = subtractFromRows(b, inputs[0], inputs[1]),
        logP = subtractFromRows(b, inputs[2], inputs[3]),
        p = b.make<ExpOp>(logP), zero = b.real(p, 0),
        term = b.make<MultiplyOp>(p, b.make<SubtractOp>(logP, logQ));
  return foldRows(
      b, AddOp::getOperationName(),
      b.make<SelectOp>(b.compare(Direction::EQ, p, zero), zero, term), 0);
}

/// Runs `body` as an rp program, and so as vector code on all threads. The
/// first call with these types compiles it into `programs`.
FailureOr<Array>
runOverRows(DenseMap<Type, std::unique_ptr<Executable>> &programs, RowBody body,
            ArrayRef<Array> inputs) {
  RankedTensorType logits = inputs.front().type;
  auto types = llvm::map_to_vector(
      inputs, [](const Array &input) -> Type { return input.type; });
  std::unique_ptr<Executable> &program =
      programs[FunctionType::get(logits.getContext(), types, {})];
  if (!program) {
    TensorBuilder b(UnknownLoc::get(logits.getContext()), logits.getContext());
    OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
    b.setInsertionPointToEnd(module->getBody());
    int64_t columns = logits.getShape().back(),
            rows = logits.getNumElements() / columns;
    auto function = func::FuncOp::create(
        b, "main",
        b.getFunctionType(types,
                          RankedTensorType::get({rows}, b.getF64Type())));
    b.setInsertionPointToEnd(function.addEntryBlock());
    auto values = llvm::map_to_vector(function.getArguments(), [&](Value x) {
      return rankOf(x) == 1
                 ? x
                 : b.convert(b.reshape(x, {rows, columns}), b.getF64Type());
    });
    func::ReturnOp::create(b, body(b, values));
    program = Executable::compile(*module, "main", {});
  }
  if (!program)
    return failure();
  FailureOr<SmallVector<Array>> rows = program->allocateResults();
  if (failed(rows) || failed(program->run(viewsOf(inputs), viewsOf(*rows))))
    return failure();
  return rows->front();
}

ArrayView exampleOf(const ArrayView &array, int64_t number, int64_t examples) {
  return {array.type.clone({array.size() / examples}),
          array.data + number * (array.bytes() / examples)};
}

/// Returns each example's noise power as the sum, and its signal power as the
/// count.
std::vector<Score> noiseOf(const Array &got, const Array &reference) {
  std::vector<Score> scores(
      got.type.getRank() > 1 && got.size() > 0 ? got.type.getDimSize(0) : 1);
  for (auto [i, score] : llvm::enumerate(scores)) {
    auto number = static_cast<int64_t>(i);
    Distance distance =
        distanceOf(exampleOf(got, number, std::ssize(scores)),
                   exampleOf(reference, number, std::ssize(scores)));
    score = {std::pow(distance.relativeTo(1), 2),
             std::pow(distance.referenceNorm, 2)};
  }
  return scores;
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

FailureOr<Array> Scorer::logSumsOf(ScoredOutputs &outputs, size_t number) {
  if (!outputs.logSums)
    outputs.logSums =
        runOverRows(logSumPrograms, buildLogSums, outputs.arrays[number]);
  if (!outputs.logSums)
    return failure();
  return *outputs.logSums;
}

FailureOr<Array> Scorer::divergencesOf(ScoredOutputs &outputs,
                                       ScoredOutputs &reference,
                                       size_t number) {
  FailureOr<Array> mine = logSumsOf(outputs, number),
                   theirs = logSumsOf(reference, number);
  if (failed(mine) || failed(theirs))
    return failure();
  return runOverRows(
      divergencePrograms, buildDivergences,
      {outputs.arrays[number], *mine, reference.arrays[number], *theirs});
}

FailureOr<std::vector<Score>> Scorer::score(Metric::Kind metric,
                                            ScoredOutputs &outputs,
                                            ScoredOutputs &reference,
                                            const BatchArrays &arrays,
                                            ArrayRef<PaddedElements> padding) {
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
  const Array &got = outputs.arrays[number], &exact = reference.arrays[number];
  if (metric == Metric::Loss)
    return std::vector{Score{got.valueAt(0)}};
  ArrayRef<int64_t> shape = got.type.getShape();
  const PaddedElements &padded = padding[number];
  if (!shape.empty() && failed(arrays.checkKnown(shape.drop_back())))
    return failure();
  if (metric == Metric::SQNR) {
    FailureOr<Array> mine = padded.cleared(got), theirs = padded.cleared(exact);
    if (failed(mine) || failed(theirs))
      return failure();
    return noiseOf(*mine, *theirs);
  }

  int64_t columns = shape.back(), count = got.size() / columns;
  if (metric != Metric::Top1 && areProbabilities(exact))
    return LogicalResult(emitError(loc, "the metric '")
                         << metricNames[metric]
                         << "' takes logits, but the rows of "
                         << fitting.front()->name
                         << " are probabilities; return their logarithms");
  FailureOr<Targets> targets = Targets{std::vector<int64_t>(count)};
  if (metric == Metric::Perplexity)
    targets = arrays.findTargets(shape.drop_back(), columns);
  if (failed(targets))
    return failure();
  std::vector<char> agreements;
  FailureOr<Array> rows = Array();
  if (metric == Metric::Top1)
    agreements = topAgreementsOf(got, exact);
  else
    rows = metric == Metric::KL ? divergencesOf(outputs, reference, number)
                                : logSumsOf(outputs, number);
  if (failed(rows))
    return failure();

  std::vector<Score> scores(shape.front(), Score{0, 0});
  for (int64_t row = 0; row < count; ++row) {
    int64_t target = targets->classes[row];
    if (target < 0 || padded.contains(row * columns) ||
        padded.contains((row + targets->isShifted) * columns))
      continue;
    Score &score = scores[row / (count / shape.front())];
    ++score.count;
    score.sum += metric == Metric::Top1 ? agreements[row] : rows->valueAt(row);
    if (metric == Metric::Perplexity)
      score.sum -= got.valueAt(row * columns + target);
  }
  return scores;
}

} // namespace rp
