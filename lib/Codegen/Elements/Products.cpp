// The arithmetic of a contraction's sum.

#include "rp/Codegen/Elements/Products.h"

#include "Functions.h"

#include "rp/Codegen/Elements/UnitSum.h"

using namespace mlir;

namespace rp {
namespace {

Element plus(const Element &x, const Element &y) {
  return {x.value + y.value, x.imaginary ? x.imaginary + y.imaginary : Num()};
}

} // namespace

Nums ProductSum::factorsOf(const Element &element, int side) const {
  const Split &split = side == 0 ? plan.lhs : plan.rhs;
  Num x = split.format
              ? element.value
              : convert(element, elementOf(op->getOperand(side)), plan.sumType)
                    .value;
  Nums pieces;
  Num rest = x;
  for (int i = 0; i < split.pieces; ++i) {
    pieces.push_back(split.format
                         ? emitRounding(rest, cast<FloatType>(x.elementType()),
                                        split.formatOf(i))
                         : x);
    if (i + 1 < split.pieces)
      rest = rest - pieces.back();
  }

  Nums result;
  for (const auto &product : plan.planes) {
    auto [first, last] = product[side];
    Num sum = pieces[first];
    for (int i = first + 1; i < last; ++i)
      sum = sum + pieces[i];
    // Only the first product sees infinities and NaNs, so that they are never
    // multiplied by a low piece that is zero.
    if (!result.empty())
      sum = select(isFinite(sum), sum, sum.like(0));
    else if (last > 1)
      sum = select(isFinite(sum), sum, x);
    result.push_back(sum.isFloat() ? toFloat(sum, bitsOf(plan.sumType)) : sum);
  }
  return result;
}

Elements ProductSum::start(Emitter &b, int64_t lanes, Num initial) const {
  Element zero = zeroElement(b, plan.sumType);
  Elements state{(initial ? Element(initial) : zero).splat(lanes)};
  // The total of the blocks starts at -0, because adding -0 changes no value.
  if (plan.isBlocked)
    state.push_back(
        zero.map([](Num part) { return part.like(-0.0); }).splat(lanes));
  return state;
}

Element ProductSum::addComplex(const Element &sum, const Element &lhs,
                               const Element &rhs) const {
  auto factor = [&](Element x, int side) {
    if (const std::optional<Format> &format =
            (side == 0 ? plan.lhs : plan.rhs).format)
      x = x.map([&](Num part) {
        return emitRounding(part, cast<FloatType>(part.elementType()), *format);
      });
    x = convert(x, elementOf(op->getOperand(side)), plan.sumType);
    return Complex{x.value, x.imaginary};
  };
  Complex left = factor(lhs, 0), product = left * factor(rhs, 1);
  return plus(sum, {product.re, product.im});
}

Elements ProductSum::add(ArrayRef<Element> state, Num term, const Element &lhs,
                         const Element &rhs,
                         function_ref<Num(Num)> random) const {
  Emitter &b = term.emitter();
  Elements next(state);
  if (plan.isBlocked)
    next = unflatten(
        b.branch((term % ContractionPlan::blockLength(planes()) == 0) &
                     (term > 0),
                 [&] {
                   return flatten({zeroElement(b, plan.sumType),
                                   plus(state[1], state[0])});
                 },
                 [&] { return flatten(state); }),
        state);
  if (isComplex(plan.sumType)) {
    next[0] = addComplex(next[0], lhs, rhs);
    return next;
  }

  Nums left = factorsOf(lhs, 0), right = factorsOf(rhs, 1);
  Num sum = next[0].value;
  if (plan.roundsProducts)
    sum = sum + left[0] * right[0];
  else
    for (int64_t plane = 0; plane < planes(); ++plane)
      sum = addProduct(sum, left[plane], right[plane], plan.accumulator,
                       [&](int64_t draw) {
                         return random(term * planes() + plane + (draw << 48));
                       });
  next[0] = sum;
  return next;
}

Element ProductSum::finish(ArrayRef<Element> state) const {
  return convert(plan.isBlocked ? plus(state[1], state[0]) : state[0],
                 plan.sumType, elementOf(op->getResult(0)));
}

Element ProductSum::sumInUnit(ArrayRef<Element> state, Num count,
                              function_ref<Elements(Num)> read) const {
  return finish(Element(UnitSum(plan).sum(state[0].value, count, [&](Num term) {
    Elements pair = read(term);
    return std::array{factorsOf(pair[0], 0).front(),
                      factorsOf(pair[1], 1).front()};
  })));
}

Num addProduct(Num sum, Num a, Num b, const std::optional<Format> &accumulator,
               RandomDraws random) {
  if (accumulator)
    return ExactResult{Arithmetic::fma, {a, b, sum}}.round(
        cast<FloatType>(sum.elementType()), *accumulator, random);
  return sum.isFloat() ? fma(a, b, sum) : sum + a * b;
}

// LLVM matches this to one instruction, such as x86's `pmaddwd`.
Num addPairsOfProducts(Num a, Num b) {
  Num products = a.resize(32, true) * b.resize(32, true);
  Dims even, odd;
  for (int64_t lane = 0; lane < products.lanes(); lane += 2) {
    even.push_back(lane);
    odd.push_back(lane + 1);
  }
  Num first = products.shuffle(even);
  return first + products.shuffle(odd);
}

Num doubledCode(Num pattern) {
  Num low = pattern & 7, zero = low.like(0);
  Num magnitude = low + max(low - 4, zero);
  magnitude = magnitude + (max(low - 6, zero) << 1);
  return select(pattern > 7, -magnitude, magnitude);
}

Num scaleSum(Num sum, Num lhsScale, Num rhsScale, bool areDoubled) {
  if (!sum.isFloat())
    sum = sum.cast<arith::SIToFPOp>(lhsScale.elementType());
  if (areDoubled)
    sum = sum * 0.25;
  return sum * (lhsScale * rhsScale);
}

} // namespace rp
