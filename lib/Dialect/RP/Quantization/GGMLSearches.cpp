// The searches by which llama.cpp's quantizers choose the scale of a group.
//
// A search compares sums that differ only in their last bits, so each product
// and sum here is in the same order as in ggml. The searches work on the
// transpose of the groups, so that each lane of a vector has one group.

#include "GGMLSearches.h"

#include "rp/Dialect/RP/CountedLoop.h"

using namespace mlir;

namespace rp::ggml {
namespace {

using Terms = SmallVector<Term>;

/// The sum of each column, from top to bottom.
Term total(Term columns) {
  TensorBuilder &b = *columns.b;
  Type element = elementOf(columns.value);
  return columns.with(
      b.reduceInOrder(AddOp::getOperationName(), columns.value,
                      b.splat(scalarOf(element), b.getZeroAttr(element)), 0));
}

/// Runs `step` on a counter and the state, `count` times.
Terms repeat(int64_t count, ArrayRef<Term> first,
             function_ref<Terms(Term, const Terms &)> step) {
  Term any = first.front();
  auto unwrap = [](ArrayRef<Term> terms) -> SmallVector<Value> {
    return llvm::map_to_vector(terms, [](Term x) { return x.value; });
  };
  auto wrap = [&](ValueRange values) -> Terms {
    return llvm::map_to_vector(values, [&](Value x) { return any.with(x); });
  };
  return wrap(buildCountedLoop(
      *any.b, count, unwrap(first), [&](Value counter, ValueRange state) {
        return unwrap(step(any.with(counter), wrap(state)));
      }));
}

Term rowAt(Term matrix, Term index) {
  return matrix.with(matrix.b->make<DynamicSliceOp>(
      matrix.value, ValueRange{index.value, index.like(0).value},
      Dims{1, matrix.shape()[1]}));
}

Term entryAt(ArrayRef<float> table, Term index) {
  TensorBuilder &b = *index.b;
  auto type = RankedTensorType::get({std::ssize(table), 1}, b.getF32Type());
  return rowAt(
      index.with(b.make<ConstantOp>(DenseElementsAttr::get(type, table))),
      index);
}

/// A tenth of `count` in f32. As a function, it cannot fuse with an addition.
float tenths(int count) { return 0.1F * static_cast<float>(count); }

/// For given codes, `cross / squares` is the scale with the least weighted
/// squared error. The error falls as `cross * cross / squares` grows.
struct Moments {
  Term cross, squares;
};

/// The moments with the weights x^2.
Moments momentsOf(Term x, Term codes) {
  Term weights = x * x;
  return {total(weights * x * codes), total(weights * codes * codes)};
}

struct BestScale {
  Term scale;
  /// The factor that gave the codes for which `scale` is the best fit.
  Term factor;
};

/// Tries `count` factors that turn values into codes, and keeps the first of
/// those that fit best. `like` has a value for each group.
BestScale tryFactors(int64_t count, Term like,
                     function_ref<Term(Term)> factorAt,
                     function_ref<Moments(Term)> measure) {
  Term zero = like.like(0);
  Terms best = repeat(count, {zero, zero, like.like(-1)},
                      [&](Term counter, const Terms &state) -> Terms {
                        Term factor = factorAt(counter);
                        auto [cross, squares] = measure(factor);
                        Term scale = cross / squares, merit = state[2];
                        Term isBetter =
                            (squares > 0) & (cross * cross > merit * squares);
                        return {select(isBetter, scale, state[0]),
                                select(isBetter, factor, state[1]),
                                select(isBetter, scale * cross, merit)};
                      });
  return {best[0], best[1]};
}

/// Gives a negligible group a scale of 0 and the lowest codes.
SymmetricFit finishFit(Term scale, Term codes, Term peak, Term groups,
                       const Format &format) {
  Term isZero = abs(peak) < negligible;
  return {select(isZero, 0, scale).transposed(),
          select(isZero, format.lowest(), codes).transposed()};
}

} // namespace

Term largestMagnitude(Term x, int64_t dim) {
  // As integers, magnitudes keep their order, and NaN is above all.
  return abs(x).bits().reduce<MaximumOp>(dim, 0).fromBits();
}

Term extreme(Term x, int64_t dim) {
  Term largest = largestMagnitude(x, dim);
  // Twice a value's position, plus 1 if it is negative.
  Term position =
      x.with(x.b->make<IotaOp>(typeOf(x.value).clone(x.b->getI32Type()), dim));
  Term key = select(x < 0, position * 2 + 1, position * 2);
  Term first = select(abs(x) == largest, key, INT32_MAX)
                   .reduce<MinimumOp>(dim, INT32_MAX);
  return select((first & 1) == 1, -largest, largest);
}

Term nearestInteger(Term x) {
  // After this addition, the mantissa holds the integer plus 2^22.
  return ((x + 0x1.8p23).bits() & (0x1p23 - 1)) - 0x1p22;
}

Term nearestCode(Term x, const Format &format) {
  return max(min(nearestInteger(x), format.largest()), format.lowest())
      .toFloat();
}

Term nearestEntry(Term x, const Format &format) {
  Term nearest = x.like(format.table.front());
  for (auto [low, high] : llvm::zip(format.table, format.table.drop_front()))
    nearest = select(x < (low + high) / 2, nearest, high);
  return nearest;
}

SymmetricFit searchScales(Term groups, const Format &format) {
  constexpr int reach = 9;
  // The codes to which the extreme is mapped, in turn.
  auto lowest = static_cast<float>(format.lowest());
  SmallVector<float> targets{lowest};
  for (int step = -reach; step <= reach; ++step)
    if (step != 0)
      targets.push_back(lowest - tenths(step));

  Term x = groups.transposed(), peak = extreme(x, 0);
  auto [scale, factor] = tryFactors(
      std::ssize(targets), peak,
      [&](Term counter) { return entryAt(targets, counter) / peak; },
      [&](Term tried) { return momentsOf(x, nearestCode(tried * x, format)); });
  return finishFit(scale, nearestCode(factor * x, format), peak, groups,
                   format);
}

SymmetricFit searchCodes(Term groups, const Format &format) {
  // ggml stops after a pass that changes nothing, which gives the same codes.
  constexpr int64_t passes = 5;
  Term x = groups.transposed(), peak = extreme(x, 0);
  int64_t size = x.shape()[0];
  Term firstCodes = nearestCode(format.lowest() / peak * x, format);
  Moments first = momentsOf(x, firstCodes);
  Terms last = repeat(
      passes * size, {firstCodes, first.cross, first.squares},
      [&](Term counter, const Terms &state) -> Terms {
        Term codes = state[0], cross = state[1], squares = state[2];
        Term index = counter & static_cast<double>(size - 1);
        Term value = rowAt(x, index), code = rowAt(codes, index);
        Term weight = value * value;
        // Take this value out of the moments, and put it back with the code
        // that suits the scale of the other values.
        Term otherCross = cross - weight * value * code;
        Term otherSquares = squares - weight * code * code;
        Term tried = nearestCode(value * otherSquares / otherCross, format);
        Term newCross = otherCross + weight * value * tried;
        Term newSquares = otherSquares + weight * tried * tried;
        Term isBetter =
            (otherCross > 0) & (abs(tried - code) > 0) & (newSquares > 0) &
            (newCross * newCross * squares > cross * cross * newSquares);
        Value updated = x.b->make<DynamicUpdateSliceOp>(
            codes.value, select(isBetter, tried, code).value,
            ValueRange{index.value, index.like(0).value});
        return {x.with(updated), select(isBetter, newCross, cross),
                select(isBetter, newSquares, squares)};
      });
  return finishFit(select(last[2] > 0, last[1] / last[2], 0), last[0], peak,
                   groups, format);
}

Term searchTableScales(Term groups, const Format &format) {
  constexpr int reach = 7;
  Term x = groups.transposed(), peak = extreme(x, 0);
  auto factorAt = [&](Term counter) {
    // The first try maps the extreme to the opposite of the lowest value. The
    // others map it to the integers around the lowest value.
    Term target = counter.toFloat() + (format.lowest() - reach - 1);
    return select(counter == 0, 1 / (-peak / format.lowest()), target / peak);
  };
  auto measure = [&](Term factor) -> Moments {
    Term codes = nearestEntry(factor * x, format), weighted = x * x * codes;
    return {total(weighted * x), total(weighted * codes)};
  };
  Term scale = tryFactors(2 * reach + 2, peak, factorAt, measure).scale;
  return select(abs(peak) < negligible, 0, scale).transposed();
}

AffineFit searchScalesAndOffsets(Term groups, const Format &format) {
  // The codes to which the largest value is mapped, in turn.
  bool isWide = format.bits() == 4;
  SmallVector<float> targets;
  for (int step = 0; step <= (isWide ? 20 : 15); ++step)
    targets.push_back((isWide ? -1 : -0.5F) + tenths(step) +
                      static_cast<float>(format.largest()));

  // Q2_K minimizes absolute errors, and the others squared errors.
  bool isAbsolute = format.bits() == 2;
  Term x = groups.transposed(), weights = abs(x);
  if (!isAbsolute)
    weights =
        (total(x * x) / static_cast<double>(x.shape()[0])).apply<SqrtOp>() +
        weights;
  auto errorOf = [&](Term codes, Term scale, Term offset) {
    Term miss = scale * codes + offset - x;
    return total(weights * (isAbsolute ? abs(miss) : miss * miss));
  };

  Term low = x.reduce<MinimumOp>(0, 0);
  Term high = x.reduce<MaximumOp>(0, -HUGE_VAL);
  Term sumW = total(weights), sumX = total(weights * x);
  Term factor = format.largest() / (high - low), firstScale = 1 / factor;
  Term firstError =
      errorOf(nearestCode(factor * (x - low), format), firstScale, low);
  Terms best = repeat(
      std::ssize(targets), {firstScale, low, firstError},
      [&](Term counter, const Terms &state) -> Terms {
        Term start = state[1];
        Term codes = nearestCode(
            entryAt(targets, counter) / (high - start) * (x - start), format);
        // The weighted least-squares line through the codes and the values.
        Term weighted = weights * codes;
        Term sumC = total(weighted), sumCC = total(weighted * codes),
             sumCX = total(weighted * x);
        Term determinant = sumW * sumCC - sumC * sumC;
        Term scale = (sumW * sumCX - sumX * sumC) / determinant;
        Term offset = (sumCC * sumX - sumC * sumCX) / determinant;
        // The formats cannot store an offset above 0.
        scale = select(offset > 0, sumCX / sumCC, scale);
        offset = select(offset > 0, 0, offset);
        Term error = errorOf(codes, scale, offset);
        Term isBetter = (determinant > 0) & (error < state[2]);
        return {select(isBetter, scale, state[0]),
                select(isBetter, offset, start),
                select(isBetter, error, state[2])};
      });
  Term isConstant = high == low;
  return {select(isConstant, 0, best[0]).transposed(),
          select(isConstant, low, best[1]).transposed()};
}

} // namespace rp::ggml
