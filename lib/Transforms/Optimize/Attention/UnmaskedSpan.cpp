// Lets a block of attention's scores leave out what its mask hides.
//
// The mask is found by computing the scores with zeros in place of the dot. The
// dot changes them by less than `largestProduct`, so where they are at most
// `hidden`, and their line has one above `shown`, the weight is exactly 0.

#include "UnmaskedSpan.h"

#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/CountedLoop.h"
#include "rp/Dialect/RP/Order.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

constexpr double largestProduct = 1e8, shown = -1e8, hidden = -9e8;
/// A factor of a zero weight must stay finite, even after a few roundings.
constexpr double largestFactor = 1e30;
/// A span's length is a multiple of this, so that its rows stay aligned.
constexpr int64_t spanMultiple = 64;

bool hasWideRange(Value x) {
  return isa<BFloat16Type, Float32Type, Float64Type>(elementOf(x));
}

bool keepsValues(Operation *op) {
  return isView(op) || isa<CopyOp>(op) ||
         (isa<ConvertOp>(op) && hasWideRange(op->getResult(0)));
}

/// Builds f32 scalars that bound the magnitudes of tensors. A bound is null if
/// it is unknown, and NaN if the tensor has a NaN.
class Magnitudes {
public:
  Magnitudes(TensorBuilder &b, const Scores &scores, const SinkGroup &group)
      : b(b), scores(scores), group(group) {}

  Value of(Value x) {
    Operation *op = x.getDefiningOp();
    if (op && keepsValues(op))
      return of(op->getOperand(0));
    if (!isMatrix(x) || !op || getSplatElement(x))
      return extreme(x, /*isLargest=*/true);
    if (!hasWideRange(x))
      return nullptr;
    if (isa<DotGeneralOp>(op))
      return ofDot(op);
    if (isa<NegateOp, TanhOp>(op))
      return of(op->getOperand(0));
    if (isa<AddOp, SubtractOp, SelectOp>(op))
      return both<AddOp>(of(op->getOperands().drop_back().back()),
                         of(op->getOperands().back()));
    return isa<MultiplyOp, DivideOp>(op)
               ? both<MultiplyOp>(of(op->getOperand(0)),
                                  ofFactor(op->getOpOperand(1)))
               : nullptr;
  }

  /// Bounds what this operand multiplies by. It may be a divisor.
  Value ofFactor(OpOperand &use) {
    if (!isa<DivideOp>(use.getOwner()))
      return of(use.get());
    Value x = use.get();
    while (x.getDefiningOp() && keepsValues(x.getDefiningOp()))
      x = x.getDefiningOp()->getOperand(0);
    return isMatrix(x) && !getSplatElement(x)
               ? nullptr
               : both<DivideOp>(number(1), extreme(x, /*isLargest=*/false));
  }

  Value ofDot(Operation *op) {
    ContractionPrecision plan = ContractionPrecision::of(op);
    if (plan.isScaled || plan.accumulator || !hasWideRange(op->getResult(0)) ||
        (!plan.unit && plan.lhs.format &&
         plan.lhs.format->largest() < largestFactor))
      return nullptr;
    return both<MultiplyOp>(
        both<MultiplyOp>(of(op->getOperand(0)), of(op->getOperand(1))),
        number(static_cast<double>(MatrixSizes::of(op).depth)));
  }

  template <typename Op>
  Value both(Value x, Value y) {
    return x && y ? b.make<Op>(x, y) : nullptr;
  }

  Value number(double value) {
    return b.splat(scalarOf(b.getF32Type()),
                   b.getFloatAttr(b.getF32Type(), value));
  }

private:
  /// Whether `x` is as large as the scores. Reading it whole would store it.
  bool isMatrix(Value x) const {
    return scores.contains(x) ||
           (x.getDefiningOp() &&
            llvm::any_of(x.getDefiningOp()->getOperands(),
                         [&](Value operand) {
                           return operand.getDefiningOp<BroadcastInDimOp>();
                         }) &&
            countOf(x) == countOf(scores.digits.begin()->first));
  }

  Value extreme(Value x, bool isLargest) {
    // With finite scores, a softmax's own sums and scales are harmless.
    if (group.dependents.contains(x.getDefiningOp()))
      return number(1);
    if (!isFloat(elementOf(x)))
      return nullptr;
    if (Attribute element = getSplatElement(x))
      return number(std::abs(cast<FloatAttr>(element).getValueAsDouble()));
    return b.reduce(isLargest ? MaximumOp::getOperationName()
                              : MinimumOp::getOperationName(),
                    b.make<AbsOp>(b.convert(x, b.getF32Type())),
                    number(isLargest ? 0 : HUGE_VAL), sequence(rankOf(x)));
  }

  TensorBuilder &b;
  const Scores &scores;
  const SinkGroup &group;
};

/// What the sinks allow to be left out.
struct SpanRules {
  ScoreAxis axis;
  const Scores *scores;
  /// The dot's result, and the scores that the mask makes of it.
  Value products = nullptr, masked = nullptr;
  /// A scalar that says whether the inputs allow anything to be left out.
  Value isSafe = nullptr;
  /// The sums keep their order if the span starts at a multiple of this.
  int64_t period = 1;
  /// The terms in each group of a reduction's tree, or 0 without such a sum.
  int64_t treeGroup = 0;
};

class SpanPlanner {
public:
  SpanPlanner(TensorBuilder &b, const Scores &scores, const SinkGroup &group,
              SpanRules &span)
      : b(b), scores(scores), group(group), span(span),
        magnitudes(b, scores, group) {}

  bool run() {
    return llvm::all_of(group.sinks,
                        [&](Operation *sink) {
                          return !isContraction(sink) || ignoresHidden(sink);
                        }) &&
           weights && findMask() &&
           llvm::all_of(group.sinks, [&](Operation *sink) {
             return isContraction(sink) || ignoresHidden(sink);
           });
  }

private:
  /// Adds the condition that `bound` is below `limit`, if it is known.
  bool require(Value bound, double limit) {
    if (!bound)
      return false;
    Value holds = b.compare(Direction::LT, bound, magnitudes.number(limit));
    span.isSafe = span.isSafe ? b.make<AndOp>(span.isSafe, holds) : holds;
    return true;
  }

  /// Whether `x` is 0 wherever the weights are. It finds the weights.
  bool vanishes(Value x) {
    auto known = vanishing.find(x);
    if (known != vanishing.end())
      return known->second;
    bool isZero = findIfVanishes(x);
    return vanishing[x] = isZero;
  }

  bool findIfVanishes(Value x) {
    if (auto element = dyn_cast_if_present<FloatAttr>(getSplatElement(x)))
      return element.getValue().isZero();
    if (!scores.contains(x))
      return false;
    Operation *op = x.getDefiningOp();
    if (isa<ExpOp, Exp2Op>(op)) {
      weights = weights ? weights : op;
      return weights == op;
    }
    // JAX sums a gradient over a batch of one.
    auto reduce = dyn_cast<ReduceOp>(op);
    if (isa_and_present<AddOp, SubtractOp, SelectOp>(
            reduce ? getSoleCombiner(reduce.getBody()) : op))
      return llvm::all_of(op->getOperands().take_back(2),
                          [&](Value operand) { return vanishes(operand); });
    if (isa<MultiplyOp, DivideOp>(op)) {
      unsigned side = isa<MultiplyOp>(op) && !vanishes(op->getOperand(0));
      return vanishes(op->getOperand(side)) &&
             require(magnitudes.ofFactor(op->getOpOperand(1 - side)),
                     largestFactor);
    }
    if (auto round = dyn_cast<RoundingOpInterface>(op)) {
      std::optional<Format> format = round.getStaticFormat();
      return format && format->table.empty() &&
             !format->layout.holdsPowersOfTwo() && vanishes(op->getOperand(0));
    }
    return (isView(op) || isa<AbsOp, ConvertOp, CopyOp, NegateOp>(op)) &&
           !isa<Float8E8M0FNUType>(elementOf(x)) && vanishes(op->getOperand(0));
  }

  /// Follows the weights back to their dot, and bounds its share in them.
  bool findMask() {
    Value x = weights->getOperand(0);
    // The loop finds each line's maximum, and subtracts it.
    for (Operation *op = nullptr;
         group.dependents.contains(op = x.getDefiningOp());
         x = op->getOperand(0))
      if (!scores.contains(op->getOperand(0)) ||
          !(keepsValues(op) ||
            (isa<SubtractOp>(op) && !scores.contains(op->getOperand(1)))))
        return false;
    span.masked = x;
    Value factor = magnitudes.number(1);
    bool hasMask = false;
    for (Operation *op = x.getDefiningOp(); !isContraction(op);
         op = x.getDefiningOp()) {
      auto own = llvm::filter_to_vector(
          llvm::make_pointer_range(op->getOpOperands()),
          [&](OpOperand *use) { return scores.contains(use->get()); });
      if (own.size() != 1 || !hasWideRange(x))
        return false;
      unsigned side = own[0]->getOperandNumber();
      if (isa<MultiplyOp>(op) || (isa<DivideOp>(op) && side == 0))
        factor = magnitudes.both<MultiplyOp>(
            factor, magnitudes.ofFactor(op->getOpOperand(1 - side)));
      else if (isa<AddOp, SelectOp>(op))
        hasMask = true;
      else if (!keepsValues(op) && !isa<SubtractOp, TanhOp>(op))
        return false;
      x = own[0]->get();
    }
    span.products = x;
    Value bound = magnitudes.ofDot(x.getDefiningOp());
    return hasMask && require(bound, largestFactor) &&
           require(magnitudes.both<MultiplyOp>(factor, bound), largestProduct);
  }

  bool ignoresHidden(Operation *sink) {
    OpOperand &use = scores.reducedBy(sink);
    Value x = use.get();
    auto reduce = dyn_cast<ReduceOp>(sink);
    if (!scores.digits.at(x).isMadeOf(
            span.axis, shapeOf(x),
            reduce ? reduce.getDimensions()
                   : summedDimsOf(sink, use.getOperandNumber())))
      return false;
    return reduce ? ignoresHidden(reduce, x) : ignoresHidden(sink, use);
  }

  bool ignoresHidden(ReduceOp op, Value x) {
    Operation *combiner = getSoleCombiner(op.getBody());
    if (isa_and_present<AddOp>(combiner)) {
      span.treeGroup = sumGroup * countPartials(op);
      return isRowReduction(op) && !runsInF32(op) && vanishes(x);
    }
    if (!isa_and_present<MaximumOp>(combiner))
      return false;
    // A scale comes from the largest magnitude, compared by its bits.
    if (auto bits = x.getDefiningOp<BitcastConvertOp>())
      return bits->getOperand(0).getDefiningOp<AbsOp>() &&
             vanishes(bits->getOperand(0));
    auto source = [](Value y) {
      while (keepsValues(y.getDefiningOp()))
        y = y.getDefiningOp()->getOperand(0);
      return y;
    };
    return source(x) == source(span.masked);
  }

  /// Zeros can change the sign of a sum in a narrow accumulator, and a step of
  /// zeros can truncate the sum in a unit.
  bool ignoresHidden(Operation *dot, OpOperand &use) {
    ContractionPlan plan = ContractionPlan::of(dot);
    const std::optional<Unit> &unit = plan.unit;
    if (dot->getNumOperands() > 2 || plan.accumulator ||
        (unit && unit->method == Unit::Truncating &&
         unit->fraction < unit->mantissa))
      return false;
    span.period =
        std::lcm(span.period,
                 unit ? std::max(unit->terms, unit->promote)
                      : ContractionPlan::blockLength(std::ssize(plan.planes)));
    return vanishes(use.get()) &&
           require(magnitudes.of(dot->getOperand(1 - use.getOperandNumber())),
                   unit || !plan.lhs.format
                       ? largestFactor
                       : std::min(largestFactor, plan.lhs.format->largest()));
  }

  TensorBuilder &b;
  const Scores &scores;
  const SinkGroup &group;
  SpanRules &span;
  Magnitudes magnitudes;
  /// The exponential that makes the weights.
  Operation *weights = nullptr;
  DenseMap<Value, bool> vanishing;
};

/// One more than the last position along `axis` that a block needs; or, with
/// `isReversed`, the same counted from the end. Null if it cannot be built.
Value findReach(TensorBuilder &b, Parts parts, const SpanRules &span,
                bool isReversed) {
  const Digits &ofProducts = span.scores->digits.at(span.products),
               &digits = span.scores->digits.at(span.masked);
  std::optional<Dims> shape = parts.shapeOfPart(span.products, ofProducts);
  if (!shape)
    return nullptr;
  parts.assume(span.products, ofProducts,
               b.splat(typeOf(span.products).clone(*shape),
                       b.getZeroAttr(elementOf(span.products))));
  Value mask = parts.of(span.masked, digits);
  Dims dims = sequence(rankOf(span.masked));
  const int64_t *dim = llvm::find_if(dims, [&](int64_t each) {
    return digits.isMadeOf(span.axis, shapeOf(span.masked), each);
  });
  if (!mask || dim == dims.end())
    return nullptr;
  Type word = b.getI32Type();
  Value all = b.convert(buildSize(b, shapeOf(mask)[*dim]), word),
        zero = b.integer(all, 0),
        place = b.make<IotaOp>(typeOf(mask).clone(word), *dim),
        everywhere = b.broadcast(all, shapeOf(mask), {});
  Value reach = isReversed ? b.make<SubtractOp>(everywhere, place)
                           : b.make<AddOp>(place, b.integer(place, 1));
  // A score that is neither shown nor hidden rules out any skipping.
  Value otherwise =
      b.make<SelectOp>(b.compare(Direction::LE, mask, b.real(mask, hidden)),
                       b.integer(place, 0), everywhere);
  reach = b.make<SelectOp>(b.compare(Direction::GT, mask, b.real(mask, shown)),
                           reach, otherwise);
  Value ofLines = b.reduce(MaximumOp::getOperationName(), reach, zero, *dim);
  // So does a line that shows nothing.
  ofLines =
      b.make<SelectOp>(b.compare(Direction::EQ, ofLines, b.integer(ofLines, 0)),
                       b.broadcast(all, shapeOf(ofLines), {}), ofLines);
  Value ofBlock = b.reduce(MaximumOp::getOperationName(), ofLines, zero,
                           sequence(rankOf(ofLines)));
  return b.convert(b.make<SelectOp>(span.isSafe, ofBlock, all), b.getI64Type());
}

/// The start and the length of the span for the block that `parts` is
/// restricted to, as a row of the table. Null if it cannot be built.
Value findSpan(TensorBuilder &b, const Parts &parts, const SpanRules &span) {
  // Each reduction gets its own copy of the mask, which is then never stored.
  Value end = findReach(b, parts, span, /*isReversed=*/false),
        back = findReach(b, parts, span, /*isReversed=*/true);
  if (!end || !back)
    return nullptr;
  int64_t period = span.period, treeGroup = span.treeGroup;
  Value all = buildSize(b, span.scores->extentOf(span.axis)),
        first = b.make<SubtractOp>(all, back);
  auto quotient = [&](Value x, int64_t divisor) {
    return b.make<DivideOp>(x, b.integer(x, divisor));
  };
  auto roundDown = [&](Value x, int64_t multiple) {
    return b.make<MultiplyOp>(quotient(x, multiple), b.integer(x, multiple));
  };
  end = b.make<MinimumOp>(
      roundDown(b.make<AddOp>(end, b.integer(end, spanMultiple - 1)),
                spanMultiple),
      all);
  Value start = treeGroup ? b.integer(all, 0) : roundDown(first, period),
        last = b.make<SubtractOp>(end, b.integer(end, 1));
  // Whole groups can be dropped from the front of the group that holds the
  // rest.
  if (treeGroup)
    for (int64_t group : {treeGroup * sumGroup, treeGroup}) {
      Value later = roundDown(first, std::lcm(group, period));
      start = b.make<SelectOp>(b.compare(Direction::EQ,
                                         quotient(later, group * sumGroup),
                                         quotient(last, group * sumGroup)),
                               later, start);
    }
  return b.make<ConcatenateOp>(
      ValueRange{b.reshape(start, {1, 1}),
                 b.reshape(b.make<SubtractOp>(end, start), {1, 1})},
      1);
}

} // namespace

std::optional<UnmaskedSpans>
UnmaskedSpans::find(TensorBuilder &b, const Scores &scores,
                    const SinkGroup &group, int64_t heads, ScoreAxis blocked,
                    const AxisBlocks &blocks) {
  SpanRules span{blocked == ScoreAxis::Rows ? ScoreAxis::Columns
                                            : ScoreAxis::Rows,
                 &scores};
  if (!SpanPlanner(b, scores, group, span).run())
    return std::nullopt;
  // The first try looks at one head, and fails if its number matters.
  for (bool isShared : {true, false}) {
    int64_t rows = (isShared ? 1 : heads) * blocks.count;
    auto fill = [&](Value number, ValueRange table) -> SmallVector<Value> {
      Parts parts(b, &group.inner);
      Value count = buildSize(b, blocks.count),
            head = b.make<DivideOp>(number, count);
      if (isShared || heads > 1)
        parts.restrict(ScoreAxis::Heads,
                       {head, 1, scores.extentOf(ScoreAxis::Heads)});
      parts.restrict(blocked, blocks.at(b, b.make<RemainderOp>(number, count)));
      Value row = findSpan(b, parts, span);
      if (!row || (isShared && !head.use_empty()))
        return {};
      return {
          b.make<DynamicUpdateSliceOp>(table[0].getType(), table[0], row,
                                       ValueRange{number, buildSize(b, 0)})};
    };
    Value none = b.splat(RankedTensorType::get({rows, 2}, b.getI64Type()),
                         b.getI64IntegerAttr(0));
    if (SmallVector<Value> table = buildCountedLoop(b, rows, none, fill);
        !table.empty())
      return UnmaskedSpans{span.axis, scores.extentOf(span.axis), table[0]};
  }
  return std::nullopt;
}

AxisSpan UnmaskedSpans::enter(TensorBuilder &b, Value iteration,
                              int64_t size) const {
  Value row = b.make<RemainderOp>(iteration, buildSize(b, shapeOf(table)[0]));
  auto column = [&](int64_t number) {
    return b.reshape(b.make<DynamicSliceOp>(
                         typeOf(table).clone({1, 1}), table,
                         ValueRange{row, buildSize(b, number)}, Dims{1, 1}),
                     {});
  };
  Value length = column(1);
  CustomCallOp::create(b, TypeRange(), ValueRange{length, length},
                       (setSizePrefix + Twine(size)).str());
  return {column(0), size, extent};
}

} // namespace rp
