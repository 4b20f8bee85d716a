// Complex functions are computed in f64, by formulas that avoid cancellation.
// The inverse functions and tanh follow Kahan, "Branch Cuts for Complex
// Elementary Functions" (1987).

#include "Pointwise.h"

#include <numbers>

namespace rp {
namespace {

struct Complex {
  Num re, im;

  Complex operator+(Complex w) const { return {re + w.re, im + w.im}; }
  Complex operator-(Complex w) const { return {re - w.re, im - w.im}; }
  Complex operator*(Complex w) const {
    Element product = multiplyComplex({re, im}, {w.re, w.im});
    return {product.value, product.imaginary};
  }
  Complex operator+(double x) const { return {re + x, im}; }
  Complex operator*(double x) const { return {re * x, im * x}; }
  Complex operator-() const { return {-re, -im}; }
  Complex timesI() const { return {-im, re}; }
  Complex overI() const { return {im, -re}; }
  Complex one() const { return {re.like(1), re.like(0)}; }
  Num isZero() const { return (re == 0) & (im == 0); }
};

Complex select(Num condition, Complex then, Complex otherwise) {
  return {select(condition, then.re, otherwise.re),
          select(condition, then.im, otherwise.im)};
}

Num sin(Num x) { return apply<math::SinOp>(x); }
Num cos(Num x) { return apply<math::CosOp>(x); }
Num atan2(Num y, Num x) { return apply<math::Atan2Op>(y, x); }

/// A power of two, the square of another, that keeps the squares of z's parts
/// within range.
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

Num magnitude(Complex z) {
  Num scale = safeScale(z);
  return scaledMagnitude(z, scale) / scale;
}

/// x * y, where a zero `y` wins over an infinite `x`.
Num timesOrZero(Num x, Num y) {
  return select(y == 0, y * copySign(y.like(1), x), x * y);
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

Complex log(Complex z) {
  Num scale = safeScale(z), size = scaledMagnitude(z, scale);
  Num nearOne = log1p(squaresPlus(z.re, z.im, z.re.like(-1))) * 0.5;
  return {select((scale == 1) & (size > 0.5) & (size < 2), nearOne,
                 log(size) - log(scale)),
          atan2(z.im, z.re)};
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
  return {atan2(z.re, a.re * b.re - a.im * b.im),
          asinh(a.re * b.im - a.im * b.re)};
}

Complex acos(Complex z) {
  Complex a = sqrt(-z + 1), b = sqrt(z + 1);
  return {atan2(a.re, b.re) * 2, asinh(b.re * a.im - b.im * a.re)};
}

Complex acosh(Complex z) {
  Complex a = sqrt(z + -1), b = sqrt(z + 1);
  return {asinh(a.re * b.re + a.im * b.im), atan2(a.im, b.re) * 2};
}

Complex atanh(Complex z) {
  Num x = abs(z.re), y = z.im, size = magnitude(z);
  Complex near{log1p(x * 4 / fma(1 - x, 1 - x, y * y)) * 0.25,
               atan2(y * 2, -squaresPlus(x, y, x.like(-1))) * 0.5};
  Complex far{select(isInfinite(size), x.like(0), x / size / size),
              copySign(y.like(std::numbers::pi / 2), y)};
  Complex result = select(size > 0x1p500, far, near);
  return {copySign(result.re, z.re), result.im};
}

Complex power(Complex z, Complex w) {
  Num size = magnitude(z), angle = atan2(z.im, z.re);
  Num length = apply<math::PowFOp>(size, w.re) * exp(-(w.im * angle));
  Num turn = w.re * angle + timesOrZero(log(size), w.im);
  return select(w.isZero(), z.one(),
                Complex{length * cos(turn), timesOrZero(length, sin(turn))});
}

Complex evaluate(Operation *op, Complex z, Complex w) {
  if (isa<AddOp>(op))
    return z + w;
  if (isa<SubtractOp>(op))
    return z - w;
  if (isa<NegateOp>(op))
    return -z;
  if (isa<MultiplyOp, SquareOp>(op))
    return z * w;
  if (isa<DivideOp>(op))
    return divide(z, w);
  if (isa<SignOp>(op)) {
    Num size = magnitude(z);
    return select(z.isZero(), z, Complex{z.re / size, z.im / size});
  }
  if (isa<SqrtOp>(op))
    return sqrt(z);
  if (isa<RsqrtOp>(op)) {
    Complex root = sqrt(z);
    Num size = magnitude(z);
    return select(z.isZero() | isInfinite(size),
                  Complex{1 / size, -copySign(size.like(0), z.im)},
                  Complex{root.re / size, -root.im / size});
  }
  if (isa<CbrtOp>(op)) {
    Num length = apply<math::CbrtOp>(magnitude(z)),
        turn = atan2(z.im, z.re) / 3;
    return {length * cos(turn), timesOrZero(length, sin(turn))};
  }
  if (isa<PowerOp>(op))
    return power(z, w);
  if (isa<ExpOp>(op))
    return exp(z);
  if (isa<Exp2Op>(op)) {
    Num size = apply<math::Exp2Op>(z.re);
    Complex turn = exp(Complex{size.like(0), z.im * std::numbers::ln2});
    return {size * turn.re, timesOrZero(size, turn.im)};
  }
  if (isa<Log2Op>(op))
    return log(z) * std::numbers::log2e;
  if (isa<Expm1Op>(op))
    return expm1(z);
  if (isa<LogOp>(op))
    return log(z);
  if (isa<Log1pOp>(op))
    return log1p(z);
  if (isa<LogisticOp>(op)) {
    Num left = z.re < 0;
    Complex small = exp(select(left, z, -z));
    return divide(select(left, small, z.one()), small + 1);
  }
  if (isa<SinhOp>(op))
    return sinh(z);
  if (isa<CoshOp>(op))
    return cosh(z);
  if (isa<TanhOp>(op))
    return tanh(z);
  if (isa<SineOp>(op))
    return sinh(z.timesI()).overI();
  if (isa<CosineOp>(op))
    return cosh(z.timesI());
  if (isa<TanOp>(op))
    return tanh(z.timesI()).overI();
  if (isa<AsinOp>(op))
    return asin(z);
  if (isa<AcosOp>(op))
    return acos(z);
  if (isa<AtanOp>(op))
    return atanh(z.timesI()).overI();
  if (isa<AsinhOp>(op))
    return asin(z.timesI()).overI();
  if (isa<AcoshOp>(op))
    return acosh(z);
  if (isa<AtanhOp>(op))
    return atanh(z);
  // atan2(z, w) = -i log((w + i z) / sqrt(w^2 + z^2))
  return log(divide(w + z.timesI(), sqrt(w * w + z * z))).overI();
}

} // namespace

Element multiplyComplex(const Element &lhs, const Element &rhs) {
  return {lhs.value * rhs.value - lhs.imaginary * rhs.imaginary,
          lhs.value * rhs.imaginary + lhs.imaginary * rhs.value};
}

Element emitComplex(Operation *op, ArrayRef<Element> operands) {
  unsigned width = operands[0].value.width();
  unsigned working = isa<AddOp, SubtractOp, NegateOp>(op) ? width : 64;
  auto widened = [&](const Element &x) {
    return Complex{toFloat(x.value, working), toFloat(x.imaginary, working)};
  };
  Complex z = widened(operands.front());
  if (isa<AbsOp>(op))
    return toFloat(magnitude(z), width);
  Complex result =
      evaluate(op, z, operands.size() > 1 ? widened(operands[1]) : z);
  return {toFloat(result.re, width), toFloat(result.im, width)};
}

} // namespace rp
