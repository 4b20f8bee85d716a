// Complex functions are computed in f64, by formulas that avoid cancellation.
// The inverse functions and tanh follow Kahan, "Branch Cuts for Complex
// Elementary Functions" (1987).

#include "Functions.h"

#include <numbers>

using namespace mlir;

namespace rp {
namespace {

Complex select(Num condition, Complex then, Complex otherwise) {
  return {select(condition, then.re, otherwise.re),
          select(condition, then.im, otherwise.im)};
}

Num sin(Num x) { return apply<math::SinOp>(x); }
Num cos(Num x) { return apply<math::CosOp>(x); }
Num angleOf(Num y, Num x) { return apply<math::Atan2Op>(y, x); }

/// An even power of two that scales z so that its parts' squares stay in range.
Num safeScale(Complex z) {
  Num larger = max(abs(z.re), abs(z.im));
  return select(
      larger > 0x1p500, larger.like(0x1p-600),
      select(larger < 0x1p-500, larger.like(0x1p600), larger.like(1)));
}

Num scaledMagnitude(Complex z, Num scale) {
  Num x = z.re * scale, y = z.im * scale;
  return select(isInfinite(z.re) | isInfinite(z.im), x.like(HUGE_VAL),
                sqrt(fma(x, x, y * y)));
}

/// x * y, except that a zero `y` gives zero even if `x` is infinite.
Num timesOrZero(Num x, Num y) {
  return select(y == 0, y * copySign(y.like(1), x), x * y);
}

/// a * a + b * b + c, with the rounding errors of the squares added back.
Num squaresPlus(Num a, Num b, Num c) {
  Num sum = c, error = c.like(0);
  for (Num x : {a, b}) {
    Num square = x * x, next = sum + square, added = next - sum;
    error = error + ((sum - (next - added)) + (square - added)) +
            fma(x, x, -square);
    sum = next;
  }
  return sum + error;
}

} // namespace

Num magnitude(Complex z) {
  Num scale = safeScale(z);
  return scaledMagnitude(z, scale) / scale;
}

/// Smith's method.
Complex divide(Complex z, Complex w) {
  Num steep = abs(w.re) < abs(w.im);
  Complex top = select(steep, z.overI(), z),
          bottom = select(steep, w.overI(), w);
  Num ratio = select(w.isZero(), w.re.like(0), bottom.im / bottom.re);
  Num denominator = bottom.re + bottom.im * ratio;
  return {(top.re + top.im * ratio) / denominator,
          (top.im - top.re * ratio) / denominator};
}

Complex sqrt(Complex z) {
  Num scale = safeScale(z);
  Num larger =
      sqrt((scaledMagnitude(z, scale) + abs(z.re * scale)) * 0.5) / sqrt(scale);
  Num smaller = select(z.isZero(), larger, abs(z.im) / (larger + larger));
  Complex root =
      select(z.re >= 0, Complex{larger, smaller}, Complex{smaller, larger});
  root = select(isInfinite(z.im), Complex{abs(z.im), abs(z.im)}, root);
  return {root.re, copySign(root.im, z.im)};
}

Complex exp(Complex z) {
  Num size = exp(z.re);
  Complex result{size * cos(z.im), timesOrZero(size, sin(z.im))};
  return select((size == 0) & ~isFinite(z.im), Complex{size, size}, result);
}

Complex expm1(Complex z) {
  Num halfSine = sin(z.im * 0.5), less = apply<math::ExpM1Op>(z.re);
  return {fma(less, cos(z.im), halfSine * halfSine * -2),
          timesOrZero(exp(z.re), sin(z.im))};
}

Complex log(Complex z) {
  Num scale = safeScale(z), size = scaledMagnitude(z, scale);
  Num nearOne = log1p(squaresPlus(z.re, z.im, z.re.like(-1))) * 0.5;
  return {select((scale == 1) & (size > 0.5) & (size < 2), nearOne,
                 log(size) - log(scale)),
          angleOf(z.im, z.re)};
}

Complex log1p(Complex z) {
  Complex result = log(z + 1);
  Num nearOne = log1p(squaresPlus(z.re, z.im, z.re * 2)) * 0.5;
  return {select(abs(result.re) < 0.5, nearOne, result.re), result.im};
}

Complex sinh(Complex z) {
  return {timesOrZero(cos(z.im), sinh(z.re)),
          timesOrZero(cosh(z.re), sin(z.im))};
}

Complex cosh(Complex z) {
  return {cosh(z.re) * cos(z.im), timesOrZero(sinh(z.re), sin(z.im))};
}

Complex tanh(Complex z) {
  Num t = apply<math::TanOp>(z.im), s = sinh(z.re), beta = fma(t, t, t.like(1));
  Num denominator = fma(beta * s, s, t.like(1));
  Complex far{copySign(t.like(1), z.re), t / beta * 4 * exp(abs(z.re) * -2)};
  return select(abs(z.re) > 22, far,
                Complex{beta * cosh(z.re) * s / denominator, t / denominator});
}

Complex asin(Complex z) {
  Complex a = sqrt(-z + 1), b = sqrt(z + 1);
  return {angleOf(z.re, a.re * b.re - a.im * b.im),
          asinh(a.re * b.im - a.im * b.re)};
}

Complex acos(Complex z) {
  Complex a = sqrt(-z + 1), b = sqrt(z + 1);
  return {angleOf(a.re, b.re) * 2, asinh(b.re * a.im - b.im * a.re)};
}

Complex acosh(Complex z) {
  Complex a = sqrt(z + -1), b = sqrt(z + 1);
  return {asinh(a.re * b.re + a.im * b.im), angleOf(a.im, b.re) * 2};
}

Complex atanh(Complex z) {
  Num x = abs(z.re), y = z.im, size = magnitude(z);
  Complex near{log1p(x * 4 / fma(1 - x, 1 - x, y * y)) * 0.25,
               angleOf(y * 2, -squaresPlus(x, y, x.like(-1))) * 0.5};
  Complex far{select(isInfinite(size), x.like(0), x / size / size),
              copySign(y.like(std::numbers::pi / 2), y)};
  Complex result = select(size > 0x1p500, far, near);
  return {copySign(result.re, z.re), result.im};
}

Complex power(Complex z, Complex w) {
  Num size = magnitude(z), angle = angleOf(z.im, z.re);
  Num length = apply<math::PowFOp>(size, w.re) * exp(-(w.im * angle));
  Num turn = w.re * angle + timesOrZero(log(size), w.im);
  return select(w.isZero(), z.one(),
                Complex{length * cos(turn), timesOrZero(length, sin(turn))});
}

Complex sign(Complex z) {
  Num size = magnitude(z);
  return select(z.isZero(), z, Complex{z.re / size, z.im / size});
}

Complex rsqrt(Complex z) {
  Complex root = sqrt(z);
  Num size = magnitude(z);
  return select(z.isZero() | isInfinite(size),
                Complex{1 / size, -copySign(size.like(0), z.im)},
                Complex{root.re / size, -root.im / size});
}

Complex cbrt(Complex z) {
  Num length = apply<math::CbrtOp>(magnitude(z)),
      turn = angleOf(z.im, z.re) / 3;
  return {length * cos(turn), timesOrZero(length, sin(turn))};
}

Complex exp2(Complex z) {
  Num size = exp2(z.re);
  Complex turn = exp(Complex{size.like(0), z.im * std::numbers::ln2});
  return {size * turn.re, timesOrZero(size, turn.im)};
}

Complex logistic(Complex z) {
  Num left = z.re < 0;
  Complex small = exp(select(left, z, -z));
  return divide(select(left, small, z.one()), small + 1);
}

/// -i log((w + i z) / sqrt(w^2 + z^2))
Complex atan2(Complex z, Complex w) {
  return log(divide(w + z.timesI(), sqrt(w * w + z * z))).overI();
}

} // namespace rp
