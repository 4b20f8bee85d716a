// The gamma family of functions, in f64. Each function increases its operand by
// a recurrence until an asymptotic series is accurate, and uses a reflection
// formula for negative operands.

#include "Functions.h"

#include <numbers>

using namespace mlir;

namespace rp {
namespace {

using std::numbers::pi;

/// From this operand on, series in the Bernoulli numbers B2, B4, ... below are
/// accurate to the last place of f64.
constexpr int asymptotic = 10;
constexpr double bernoulli[] = {
    1.0 / 6,       -1.0 / 30,       1.0 / 42,       -1.0 / 30,
    5.0 / 66,      -691.0 / 2730,   7.0 / 6,        -3617.0 / 510,
    43867.0 / 798, -174611.0 / 330, 854513.0 / 138, -236364091.0 / 2730};

/// The sum of B(2k) / divisor(2k) * x^(k - 1).
Num bernoulliSeries(Num x, double (*divisor)(int)) {
  SmallVector<double> coefficients;
  for (int k = 1; k <= 9; ++k)
    coefficients.push_back(bernoulli[k - 1] / divisor(2 * k));
  return polynomial(x, coefficients);
}

Num wholeBelow(Num x) { return apply<math::FloorOp>(x); }
Num isWhole(Num x) { return x == wholeBelow(x); }
/// The distance to the nearest whole number, which is exact.
Num offWhole(Num x) { return x - apply<math::RoundEvenOp>(x); }
Num isOdd(Num whole) { return ~isWhole(whole * 0.5); }
Num notANumber(Num like) { return like.like(double{NAN}); }

/// The difference between lgamma and Stirling's formula.
Num stirlingRest(Num x) {
  Num inverse = 1 / x;
  return inverse * bernoulliSeries(inverse * inverse,
                                   [](int n) { return n * (n - 1.0); });
}

/// lgamma(2 + z) for |z| <= 1/2, by the series with the terms
/// (zeta(k) - 1) (-z)^k / k.
Num lgammaNearTwo(Num z) {
  SmallVector<double> coefficients{1 - std::numbers::egamma};
  for (int k = 2; k < 28; ++k) {
    // The Euler-Maclaurin formula gives the sum of the terms from `last` on.
    constexpr long double last = 256;
    long double sum = std::pow(last, -k) *
                      (last / (k - 1) + 0.5L + k / (12 * last) -
                       k * (k + 1) * (k + 2) / (720 * last * last * last));
    for (int n = last - 1; n > 1; --n)
      sum += std::pow(static_cast<long double>(n), -k);
    coefficients.push_back(static_cast<double>((k % 2 ? -sum : sum) / k));
  }
  return z * polynomial(z, coefficients);
}

Num lgammaOfPositive(Num x) {
  Num z = offWhole(x), factors = x.like(1);
  for (int k = 2; k < asymptotic; ++k)
    factors = factors * select(x - z > k, z + k, x.like(1));
  Num isSmall = x < 1.5, isLarge = x >= asymptotic;
  Num logarithm = log(select(isSmall | isLarge, x, factors));
  Num near = lgammaNearTwo(z) + select(isSmall, -logarithm, logarithm);
  near = except(near, x <= 0.5, [&] { return near - log1p(x); });
  Num far =
      fma(x - 0.5, logarithm - 1, stirlingRest(x) + (std::log(2 * pi) - 1) / 2);
  return select(isLarge, far, near);
}

Num digammaOfPositive(Num x) {
  Num sum = x.like(0);
  for (int k = asymptotic - 1; k >= 0; --k)
    sum = sum + 1 / (x + k);
  Num inverse = 1 / (x + asymptotic), square = inverse * inverse;
  Num rest = square * bernoulliSeries(square, [](int n) { return 1.0 * n; });
  Num logarithm = log(x + asymptotic);
  return (logarithm - sum) - fma(inverse, x.like(0.5), rest);
}

Num wideDigamma(Num x) {
  Num y = digammaOfPositive(select(x < 0, 1 - x, x));
  return except(y, x <= 0, [&] {
    Num z = offWhole(x);
    Num cotangent =
        select(abs(z) == 0.5, z.like(0), pi / apply<math::TanOp>(z * pi));
    return select(z == 0, notANumber(x), y - cotangent);
  });
}

/// Sums the first terms directly, and the rest by the Euler-Maclaurin formula.
Num zetaOfPositive(Num s, Num q) {
  constexpr int64_t summed = 12;
  Emitter &b = s.emitter();
  int64_t lanes = commonLanes({s, q});
  Num a = q + summed, first = apply<math::PowFOp>(a, -s);
  Num factor = s / (a + a), rest = s.like(0.5);
  for (int k = 1; k <= std::ssize(bernoulli); ++k) {
    rest = fma(factor, s.like(bernoulli[k - 1]), rest);
    Num ratio = (s + (2 * k - 1)) / a;
    factor = factor * ratio * ((s + 2 * k) / a) *
             (1.0 / ((2 * k + 1) * (2 * k + 2)));
  }
  // The integral may be representable even where the first term underflows.
  Num integral = apply<math::PowFOp>(a, 1 - s) / (s - 1);
  Num tail = integral + select(first == 0, first, first * rest);
  return b.loop(b.integer(0), b.integer(summed), tail.splat(lanes),
                [&](Num step, ArrayRef<Num> sum) {
                  Num k =
                      (summed - 1 - step).cast<arith::SIToFPOp>(b.getF64Type());
                  return Nums{sum[0] + apply<math::PowFOp>(q + k, -s)};
                })[0];
}

Num wideZeta(Num s, Num q) {
  Num above = q - wholeBelow(q);
  Num y = zetaOfPositive(s, select(q > 0, q, above));
  y = except(y, q <= 0, [&] {
    Num before = zetaOfPositive(s, wholeBelow(q) + 1 - q);
    before = before - zetaOfPositive(s, 1 - q);
    Num pole = select(isOdd(s), notANumber(s), s.like(HUGE_VAL));
    Num sum = y + select(isOdd(s), -before, before);
    return select(isWhole(s), select(above == 0, pole, sum), notANumber(s));
  });
  return select(s == 1, s.like(HUGE_VAL), select(s < 1, notANumber(s), y));
}

/// Iterates `step` on each lane's state until the lane is done, which the last
/// part of the state indicates. `step` takes the iteration number, from 1.
Nums converge(Nums state, function_ref<Nums(Num, ArrayRef<Num>)> step) {
  constexpr int64_t together = 16, rounds = 16;
  Emitter &b = state[0].emitter();
  int64_t lanes = commonLanes(state);
  for (Num &part : state)
    part = part.splat(lanes);
  auto advance = [&](Num number, ArrayRef<Num> now) {
    Nums next = step((number + 1).cast<arith::SIToFPOp>(b.getF64Type()), now);
    for (auto [part, old] : llvm::zip(next, now))
      part = select(now.back(), old, part);
    return next;
  };
  auto repeat = [&](Num round, Num count, ArrayRef<Num> now,
                    function_ref<Nums(Num, ArrayRef<Num>)> body) {
    return b.branch(
        anyOf(~now.back()),
        [&] { return b.loop(round * count, (round + 1) * count, now, body); },
        [&] { return Nums(now); });
  };
  return b.loop(b.integer(0), b.integer(rounds), state,
                [&](Num outer, ArrayRef<Num> first) {
                  return repeat(outer, b.integer(rounds), first,
                                [&](Num inner, ArrayRef<Num> now) {
                                  return repeat(inner, b.integer(together), now,
                                                advance);
                                });
                });
}

/// x / a - 1 - log(x / a), avoiding the cancellation near x / a = 1.
Num offTangent(Num a, Num x) {
  Num mu = (x - a) / a, r = mu / (mu + 2), square = r * r;
  SmallVector<double> odd;
  for (int k = 3; k < 40; k += 2)
    odd.push_back(2.0 / k);
  Num near = r * (mu - square * polynomial(square, odd));
  return select(abs(r) < 1.0 / 3, near, mu - log(x / a));
}

/// The smaller of the lower and upper incomplete gamma functions, by the first
/// two terms of Temme's expansion.
Num temme(Num a, Num x, Num off) {
  Num mu = (x - a) / a, eta = copySign(sqrt(off + off), mu);
  Num first =
      polynomial(eta, {-1.0 / 3, 1.0 / 12, -2.0 / 135, 1.0 / 864, 1.0 / 2835,
                       -139.0 / 777600, 1.0 / 25515, -571.0 / 261273600});
  Num second = polynomial(
      eta, {-1.0 / 540, -1.0 / 288, 1.0 / 378, -77.0 / 77760, 1.0 / 4860});
  Num weight = exp(-(a * off)) / sqrt(a * (2 * pi));
  Num rest = select(weight == 0, weight, weight * (first + second / a));
  return erfc(sqrt(a * off)) * 0.5 + select(mu < 0, -rest, rest);
}

} // namespace

Num lgamma(Num narrow) {
  Num x = toFloat(narrow, 64), y = lgammaOfPositive(abs(x));
  y = except(y, x < 0, [&] {
    Num z = abs(offWhole(x));
    // Near 0, the product below would underflow.
    Num sine = apply<math::SinOp>(z * pi) * (1 / pi);
    return select(x > -0x1p-70, y, -log(sine * -x) - y);
  });
  return toFloat(select(isInfinite(x), abs(x), y), narrow.width());
}

Num digamma(Num x) { return toFloat(wideDigamma(toFloat(x, 64)), x.width()); }

Num zeta(Num power, Num start) {
  Num s = toFloat(power, 64);
  return toFloat(wideZeta(s, toFloat(start, 64)), power.width());
}

Num polygamma(Num order, Num narrow) {
  constexpr int exactFactorial = 18;
  Num n = toFloat(order, 64), x = toFloat(narrow, 64), factorial = n.like(1);
  for (int k = 2; k <= exactFactorial; ++k)
    factorial = factorial * select(n >= k, n.like(k), n.like(1));
  Num sum = wideZeta(n + 1, x), y = sum * factorial;
  y = except(y, n > exactFactorial, [&] {
    Num logarithm = log(abs(sum));
    return copySign(exp(logarithm + lgammaOfPositive(n + 1)), sum);
  });
  y = except(select(isOdd(n), y, -y), n == 0, [&] { return wideDigamma(x); });
  return toFloat(select(isWhole(n) & (n >= 0), y, notANumber(n)),
                 order.width());
}

/// Computes the lower function by its power series, or the upper by Legendre's
/// continued fraction; the other is 1 minus that. Both take about 9 sqrt(a)
/// steps near x = a.
Num incompleteGamma(Num shape, Num narrow, bool isUpper) {
  constexpr double hugeShape = 1e5, last = 0x1p-54;
  Num a = toFloat(shape, 64), x = toFloat(narrow, 64);
  Num zero = a.like(0), one = a.like(1);
  Num isRegular = (a > 0) & (x > 0) & isFinite(a) & isFinite(x);
  Num isHuge = a > hugeShape, isPlain = isRegular & ~isHuge;
  Num findsUpper = (x >= a) & (x > 1);

  // x^a e^-x / Gamma(a + 1).
  Num off = offTangent(a, x), ofSmall = a * log(x);
  Num nextLgamma = lgammaOfPositive(a + 1);
  nextLgamma = select(a < 0.5, lgammaNearTwo(a) - log1p(a), nextLgamma);
  ofSmall = ofSmall - nextLgamma;
  Num ofLarge = -(a * off) - stirlingRest(a);
  Num weight = exp(select(a < asymptotic, ofSmall - x, ofLarge));
  weight = select(a < asymptotic, weight, weight / sqrt(a * (2 * pi)));

  Num series = converge(
      {one, one, ~isPlain | findsUpper}, [&](Num k, ArrayRef<Num> now) {
        Num term = now[1] * x / (a + k);
        return Nums{now[0] + term, term, term < now[0] * last};
      })[0];
  // Steed's method, which sums the fraction's increments.
  Num start = 1 / (x - a + 1);
  Num fraction = converge({start, start, start, ~isPlain | ~findsUpper},
                          [&](Num k, ArrayRef<Num> now) {
                            Num top = k * (a - k) * now[2];
                            Num inverse = 1 / ((x - a + (k + k + 1)) + top);
                            Num change = -(top * inverse) * now[1];
                            return Nums{now[0] + change, change, inverse,
                                        abs(change) < abs(now[0]) * last};
                          })[0];
  Num found = weight * select(findsUpper, fraction * a, series);
  found = except(found, isHuge, [&] { return temme(a, x, off); });
  found = select(isRegular, found, zero);
  findsUpper = select(isRegular, findsUpper, x > a);
  Num y = select(isUpper ? findsUpper : ~findsUpper, found, 1 - found);
  // With a small shape, the lower function is close to 1 even below x = 1, so
  // the upper needs a series of its own.
  if (isUpper)
    y = except(y, isRegular & (a < 0.5) & ~findsUpper, [&] {
      Num sum = zero, term = one;
      for (int k = 1; k < 20; ++k) {
        term = term * x * (-1.0 / k);
        sum = sum + term / (a + k);
      }
      Num power = apply<math::ExpM1Op>(ofSmall);
      return -power - (power + 1) * a * sum;
    });
  Num isDefined = (a >= 0) & (x >= 0) & (isRegular | (a != x));
  return toFloat(select(isDefined, y, notANumber(a)), shape.width());
}

} // namespace rp
