// Builds the loops in which a kernel computes attention over tiles of keys:
//
//   for each block of queries:
//     for each run of tiles:       there is one run, unless the keys are split
//       for each tile that the mask shows to a query of the block:
//         update the largest score, the sum of the weights, and the output
//
// A query that sees no key of a tile keeps its state, so the blocks change no
// bit.

#include "TileLoop.h"

#include "../MovedCodes.h"
#include "rp/Transforms/Parts.h"

#include "rp/Dialect/RP/CountedLoop.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Masks.h"

#include <numbers>

using namespace mlir;

namespace rp {
namespace {

using enum ScoreAxis;

/// The digits of a tensor whose first dimensions are these axes.
Digits digitsOf(Value x, ArrayRef<ScoreAxis> axes) {
  Digits digits;
  for (auto [dim, axis] : llvm::enumerate(axes))
    digits.add(axis, shapeOf(x), static_cast<int64_t>(dim));
  return digits;
}

/// The ops through which `--rp-assign-units` finds an operand's format.
bool tellsFormat(Operation *op) {
  return widens(op) || isa<CopyOp>(op) ||
         (isa<DivideOp, MultiplyOp>(op) &&
          llvm::any_of(op->getOperands(),
                       [](Value x) { return widens(x.getDefiningOp()); }));
}

class TileLoops {
public:
  TileLoops(TensorBuilder &b, Sizes &sizes, const KernelInputs &inputs,
            const AttentionKernel &kernel)
      : b(b), sizes(sizes), in(inputs), kernel(kernel),
        real(elementOf(inputs.scale)), keyCount(shapeOf(inputs.keys)[2]),
        tileKeys(kernel.keys.value_or(1)), runs(kernel.split.value_or(1)),
        tiles(sizes.divideUp(keyCount, tileKeys)) {}

  Value build() {
    // A block has about this many rows over all its heads.
    constexpr int64_t usualRows = 2048, leastQueries = 128;
    if (kernel.usesExp2)
      foldScale();
    ArrayRef<int64_t> shape = shapeOf(in.queries);
    AxisBlocks blocks = AxisBlocks::of(
        sizes, shape[2],
        std::max(usualRows / sizes.typical(shape[0] * shape[1]), leastQueries));
    Value result = zeros(joined(shape.drop_back(), shapeOf(in.values)[3]));
    if (blocks.count == 1)
      return buildBlock();
    Digits digits = digitsOf(result, {Heads, Groups, Rows});
    return buildCountedLoop(
        b, blocks.count, result,
        [&](Value number, ValueRange sofar) -> SmallVector<Value> {
          block = blocks.at(b, number);
          return {partsOfBlock().place(sofar[0], digits, buildBlock())};
        })[0];
  }

private:
  /// For each query. `total` is null without `promotion`.
  struct State {
    static State of(ValueRange all) {
      return {all[0], all[1], all[2], all.size() > 3 ? all[3] : Value()};
    }
    SmallVector<Value> list() const {
      return llvm::filter_to_vector(std::array{largest, sum, output, total},
                                    [](Value x) { return x != nullptr; });
    }
    Value largest, sum, output, total;
  };

  Value filled(ArrayRef<int64_t> shape, double value) {
    return b.splat(RankedTensorType::get(shape, real),
                   b.getFloatAttr(real, value));
  }
  Value zeros(ArrayRef<int64_t> shape) { return filled(shape, 0); }
  /// Repeats `x` over the dimensions that `like` has after those of `x`.
  Value over(Value x, Value like) {
    return b.broadcast(x, shapeOf(like), sequence(rankOf(x)));
  }
  Value times(Value x, Value factor) {
    return b.make<MultiplyOp>(x, over(factor, x));
  }
  Value equals(Value x, double value) {
    return b.compare(Direction::EQ, x, b.real(x, value));
  }
  Value replace(Value x, double from, double to) {
    return b.make<SelectOp>(equals(x, from), b.real(x, to), x);
  }
  Value anyAlong(Value flags, ArrayRef<int64_t> dims) {
    return b.reduce(OrOp::getOperationName(), flags,
                    b.splat(scalarOf(b.getI1Type()), b.getBoolAttr(false)),
                    dims);
  }

  /// With `exp2`, the last factor of the scores moves into the exponent. A
  /// factor that is not positive would change which score is the largest.
  void foldScale() {
    Value &last = in.cap ? in.cap : in.scale, one = filled({}, 1),
          isPositive = b.compare(Direction::GT, last, zeros({}));
    folded = b.make<SelectOp>(isPositive, last, one);
    last = b.make<SelectOp>(isPositive, one, last);
    exponentScale = b.convert(
        b.scale(b.convert(folded, b.getF64Type()), std::numbers::log2e), real);
  }

  Parts partsOfBlock() {
    Parts parts(b);
    parts.isWorthCopying = tellsFormat;
    if (block)
      parts.restrict(Rows, *block);
    return parts;
  }

  Value buildBlock() {
    Parts parts = partsOfBlock();
    queries = parts.of(in.queries, digitsOf(in.queries, {Heads, Groups, Rows}));
    if (in.bias && !kernel.usesExp2) {
      Value bias = partOfMatrix(parts, in.bias);
      seesAnyKey = anyAlong(
          b.compare(Direction::GT, bias, b.real(bias, Masks::lowestScore)), 3);
    }
    return runs == 1 ? normalize(buildRun(buildSize(b, 0), tiles))
                     : buildRuns();
  }

  static Value partOfMatrix(Parts &parts, Value x) {
    return parts.of(x, digitsOf(x, {Heads, Groups, Rows, Columns}));
  }

  Value normalize(const State &state) {
    Value output = state.total ? b.make<AddOp>(state.total, state.output)
                               : state.output,
          sum = replace(state.sum, 0, 1), scale;
    if (in.valueScale)
      scale = partsOfBlock().of(in.valueScale,
                                digitsOf(in.valueScale, {Heads, Groups, Rows}));
    if (!kernel.usesReciprocal)
      return b.make<DivideOp>(scale ? b.make<MultiplyOp>(output, scale)
                                    : output,
                              over(sum, output));
    Value inverse = over(b.make<DivideOp>(b.real(sum, 1), sum), output);
    return b.make<MultiplyOp>(output, scale ? b.make<MultiplyOp>(inverse, scale)
                                            : inverse);
  }

  /// Each run gives an output and the logarithm of its softmax's sum. The
  /// outputs are then weighted by the softmax of those logarithms.
  Value buildRuns() {
    int64_t length = sizes.divideUp(tiles, runs);
    ArrayRef<int64_t> rows = shapeOf(queries).drop_back();
    auto append = [&](Value list, Value item, Value number) {
      SmallVector<Value> starts(rankOf(list), buildSize(b, 0));
      starts[0] = number;
      return b.make<DynamicUpdateSliceOp>(
          list.getType(), list, b.reshape(item, joined(1, shapeOf(item))),
          starts);
    };
    SmallVector<Value> all = buildCountedLoop(
        b, runs,
        {zeros(joined(runs, rows, shapeOf(in.values)[3])),
         zeros(joined(runs, rows))},
        [&](Value run, ValueRange sofar) -> SmallVector<Value> {
          State state =
              buildRun(b.make<MultiplyOp>(run, buildSize(b, length)), length);
          Value logSum = b.make<AddOp>(
              folded ? times(state.largest, folded) : state.largest,
              b.make<LogOp>(b.scale(state.sum, 1 / in.weightScale)));
          return {append(sofar[0], normalize(state), run),
                  append(sofar[1], logSum, run)};
        });
    Value outputs = all[0], logSums = all[1];
    auto less = [&](Value perQuery) {
      return b.make<ExpOp>(b.make<SubtractOp>(
          logSums, b.broadcast(perQuery, shapeOf(logSums), sequence(3, 1))));
    };
    auto addRuns = [&](Value x) {
      return b.reshape(
          b.reduceInOrder(AddOp::getOperationName(), x, zeros({}), 0),
          shapeOf(x).drop_front());
    };
    Value largest = replace(b.reduce(MaximumOp::getOperationName(), logSums,
                                     filled({}, -HUGE_VAL), 0),
                            -HUGE_VAL, 0),
          logSum = b.make<AddOp>(
              b.make<LogOp>(replace(addRuns(less(largest)), 0, 1)), largest);
    return addRuns(times(outputs, less(logSum)));
  }

  /// Goes over `length` tiles from `first` on, which may pass the last.
  State buildRun(Value first, int64_t length) {
    ArrayRef<int64_t> rows = shapeOf(queries).drop_back();
    Value none = zeros(joined(rows, shapeOf(in.values)[3]));
    State start{filled(rows, -HUGE_VAL), zeros(rows), none,
                in.promotion ? none : Value()};
    return State::of(buildCountedLoop(
        b, length, start.list(), [&](Value step, ValueRange state) {
          Value place = step;
          if (kernel.isReversed)
            place = b.make<SubtractOp>(buildSize(b, length),
                                       b.make<AddOp>(step, b.integer(step, 1)));
          return buildTile(b.make<AddOp>(first, place), step, state);
        }));
  }

  /// Which scores of the tile are left out, or null if none are. A finite mask
  /// hides nothing from a query that sees no key, as in the plain softmax.
  Value findHidden(const AxisSpan &span, Value bias) {
    Dims shape = joined(shapeOf(queries).drop_back(), tileKeys);
    Value hidden;
    if (bias) {
      Value floor = b.real(bias, Masks::lowestScore);
      if (seesAnyKey)
        floor = b.make<SelectOp>(over(seesAnyKey, bias), floor,
                                 b.real(bias, -HUGE_VAL));
      hidden = b.compare(Direction::LE, bias, floor);
    }
    if (!span.mayOverrun)
      return hidden;
    Value place = b.make<IotaOp>(
              RankedTensorType::get({tileKeys}, b.getI64Type()), 0),
          left = b.make<SubtractOp>(buildSize(b, keyCount), span.start),
          isPast = b.broadcast(
              b.compare(Direction::GE, place, over(left, place)), shape, 3);
    return hidden ? b.make<OrOp>(hidden, isPast) : isPast;
  }

  SmallVector<Value> buildTile(Value tile, Value step, ValueRange before) {
    AxisSpan span{b.make<MultiplyOp>(tile, buildSize(b, tileKeys)), tileKeys,
                  keyCount, tileKeys,
                  /*mayOverrun=*/keyCount % (tileKeys * runs) != 0};
    auto partsOfTile = [&] {
      Parts parts = partsOfBlock();
      parts.restrict(Columns, span);
      return parts;
    };
    Parts ofMask = partsOfTile();
    Value bias = in.bias ? partOfMatrix(ofMask, in.bias) : Value(),
          hidden = findHidden(span, bias);
    auto update = [&] {
      Parts parts = partsOfTile();
      return updateState(parts, bias, hidden, step, State::of(before)).list();
    };
    if (!bias && !(runs > 1 && hidden))
      return update();
    Value isShown = anyAlong(b.make<NotOp>(hidden), 3);
    auto branch =
        IfOp::create(b, before.getTypes(), anyAlong(isShown, sequence(3)));
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&branch.getTrueBranch());
    SmallVector<Value> after = update();
    for (auto [next, old] : llvm::zip_equal(after, before))
      next = b.make<SelectOp>(over(isShown, old), next, old);
    ReturnOp::create(b, after);
    b.createBlock(&branch.getFalseBranch());
    ReturnOp::create(b, before);
    return branch.getResults();
  }

  /// A dot with the precision of `like`, which sums over the last dimension of
  /// `lhs` and over `summed` of `rhs`.
  Value dot(Operation *like, bool isSwapped, Value lhs, Value rhs,
            int64_t summed) {
    auto op =
        DotGeneralOp::create(b, lhs, rhs,
                             DotDimensionsAttr::get(b.getContext(), sequence(2),
                                                    sequence(2), 3, summed));
    op.getResult().setType(op.getType().clone(real));
    copyPrecision(like, op);
    if (ArrayAttr tags = op.getPrecisionConfigAttr(); tags && isSwapped)
      op.setPrecisionConfigAttr(
          b.getArrayAttr(llvm::to_vector(llvm::reverse(tags))));
    if (hasMark(like, mark::takesCodes))
      setMark(op, mark::takesCodes);
    return op;
  }

  Value scoresOf(Parts &parts, Value bias, Value hidden) {
    Value keys = parts.of(in.keys, digitsOf(in.keys, {Heads, Groups, Columns})),
          scores = times(dot(in.scoresDot, in.swapsScores, queries, keys, 3),
                         in.scale);
    if (in.cap)
      scores = times(b.make<TanhOp>(scores), in.cap);
    if (in.keeps)
      scores = b.make<SelectOp>(partOfMatrix(parts, in.keeps), scores,
                                b.real(scores, 0));
    if (bias)
      scores = b.make<AddOp>(
          scores, folded ? b.make<DivideOp>(bias, over(folded, bias)) : bias);
    return hidden ? b.make<SelectOp>(hidden, b.real(scores, -HUGE_VAL), scores)
                  : scores;
  }

  /// The weights, and the factor that brings earlier sums to the new `largest`.
  std::pair<Value, Value> weightsOf(Value scores, Value earlier,
                                    Value largest) {
    Value shift = replace(largest, -HUGE_VAL, 0),
          drop = b.make<SubtractOp>(earlier, shift);
    if (!kernel.usesExp2)
      return {b.scale(b.make<ExpOp>(
                          b.make<SubtractOp>(scores, over(shift, scores))),
                      in.weightScale),
              b.make<ExpOp>(drop)};
    // A kernel adds a power of two to the exponent, and multiplies by any other
    // scale.
    int power = 0;
    bool isPower = std::frexp(in.weightScale, &power) == 0.5;
    Value offset = b.make<SubtractOp>(b.real(shift, isPower ? power - 1 : 0),
                                      times(shift, exponentScale)),
          weights = b.make<Exp2Op>(b.make<FmaOp>(
              scores, over(exponentScale, scores), over(offset, scores)));
    return {b.scale(weights, isPower ? 1 : in.weightScale),
            b.make<Exp2Op>(times(drop, exponentScale))};
  }

  State updateState(Parts &parts, Value bias, Value hidden, Value step,
                    const State &before) {
    Value scores = scoresOf(parts, bias, hidden);
    State after;
    after.largest = b.make<MaximumOp>(
        before.largest, b.reduce(MaximumOp::getOperationName(), scores,
                                 filled({}, -HUGE_VAL), 3));
    auto [weights, factor] = weightsOf(scores, before.largest, after.largest);
    after.sum = b.make<AddOp>(
        b.make<MultiplyOp>(factor, before.sum),
        b.reduce(AddOp::getOperationName(), weights, zeros({}), 3));

    if (in.weightFormat)
      weights = b.round(weights, *in.weightFormat);
    Value values = parts.of(in.values,
                            digitsOf(in.values, {Heads, Groups, Columns})),
          products = dot(in.valuesDot, in.swapsValues,
                         b.convert(weights, in.weightType), values, 2);
    after.output = b.make<AddOp>(products, times(before.output, factor));
    setMark(after.output.getDefiningOp(), mark::resumes);
    if (!in.promotion)
      return after;
    Value promotes =
        over(b.compare(Direction::EQ,
                       b.make<RemainderOp>(step, b.integer(step, in.promotion)),
                       b.integer(step, in.promotion - 1)),
             products);
    after.total = times(before.total, factor);
    after.total = b.make<SelectOp>(
        promotes, b.make<AddOp>(after.total, after.output), after.total);
    after.output =
        b.make<SelectOp>(promotes, b.real(products, 0), after.output);
    return after;
  }

  TensorBuilder &b;
  Sizes &sizes;
  KernelInputs in;
  const AttentionKernel &kernel;
  Type real;
  int64_t keyCount, tileKeys, runs, tiles;
  /// With `exp2`: the factor that the scores lack, and that times log2(e).
  Value folded, exponentScale;
  /// The current block, unless it is the only one, and facts of its queries.
  std::optional<AxisSpan> block;
  Value queries, seesAnyKey;
};

} // namespace

Value buildTileLoops(TensorBuilder &b, Sizes &sizes, const KernelInputs &inputs,
                     const AttentionKernel &kernel) {
  return TileLoops(b, sizes, inputs, kernel).build();
}

} // namespace rp
