// Scores one run with one built-in metric, from rows that may come a tile at a
// time.

#include "MetricSum.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {
namespace {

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

} // namespace

FailureOr<Array> ScoredRows::withoutPadding(const PaddedElements &padding) {
  if (!unpadded)
    unpadded = padding.cleared(values, first);
  if (!unpadded)
    return failure();
  return *unpadded;
}

FailureOr<Array> RowPrograms::logSumsOf(ScoredRows &rows) {
  if (!rows.logSums)
    rows.logSums = runOverRows(logSums, buildLogSums, rows.values);
  if (!rows.logSums)
    return failure();
  return *rows.logSums;
}

FailureOr<Array> RowPrograms::divergencesOf(ScoredRows &rows,
                                            ScoredRows &reference) {
  FailureOr<Array> mine = logSumsOf(rows), theirs = logSumsOf(reference);
  if (failed(mine) || failed(theirs))
    return failure();
  return runOverRows(divergences, buildDivergences,
                     {rows.values, *mine, reference.values, *theirs});
}

MetricSum::MetricSum(Metric::Kind metric, size_t result, RankedTensorType type,
                     Targets targets, const PaddedElements &padding,
                     RowPrograms &programs)
    : metric(metric), result(result),
      scores(type.getRank() > 1 && type.getNumElements() > 0
                 ? type.getDimSize(0)
                 : 1,
             Score{0, 0}),
      hasProbabilities(metric == Metric::Perplexity || metric == Metric::KL),
      type(type), targets(std::move(targets)), padding(&padding),
      programs(&programs) {}

LogicalResult MetricSum::addNoise(ScoredRows &got, ScoredRows &reference) {
  FailureOr<Array> mine = got.withoutPadding(*padding),
                   theirs = reference.withoutPadding(*padding);
  if (failed(mine) || failed(theirs))
    return failure();
  int64_t perExample = type.getNumElements() / std::ssize(scores);
  for (int64_t done = 0; done < mine->size();) {
    int64_t position = got.first + done,
            left = perExample - position % perExample,
            count = std::min(left, mine->size() - done);
    noise.add(elementsOf(*mine, done, count), elementsOf(*theirs, done, count));
    done += count;
    if (count < left)
      break;
    Distance distance = std::exchange(noise, {}).total();
    scores[position / perExample] = {std::pow(distance.relativeTo(1), 2),
                                     std::pow(distance.referenceNorm, 2)};
  }
  return success();
}

LogicalResult MetricSum::add(ScoredRows &got, ScoredRows &reference) {
  if (metric == Metric::SQNR)
    return addNoise(got, reference);
  if (metric == Metric::Loss) {
    scores = {Score{got.values.valueAt(0)}};
    return success();
  }
  hasProbabilities = hasProbabilities && areProbabilities(reference.values);
  std::vector<char> agreements;
  FailureOr<Array> figures = Array();
  if (metric == Metric::Top1)
    agreements = topAgreementsOf(got.values, reference.values);
  else
    figures = metric == Metric::KL ? programs->divergencesOf(got, reference)
                                   : programs->logSumsOf(got);
  if (failed(figures))
    return failure();

  int64_t columns = type.getShape().back(),
          perExample = type.getNumElements() / std::ssize(scores);
  for (int64_t row = 0; row < got.values.size() / columns; ++row) {
    int64_t position = got.first + row * columns,
            target = metric == Metric::Perplexity
                         ? targets.classes[position / columns]
                         : 0;
    if (target < 0 || padding->contains(position) ||
        (targets.isShifted && padding->contains(position + columns)))
      continue;
    Score &score = scores[position / perExample];
    ++score.count;
    score.sum +=
        metric == Metric::Top1 ? agreements[row] : figures->valueAt(row);
    if (metric == Metric::Perplexity)
      score.sum -= got.values.valueAt(row * columns + target);
  }
  return success();
}

} // namespace rp
