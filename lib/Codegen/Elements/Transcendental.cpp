// Real transcendental functions. Most become calls of SLEEF, which is within 1
// ULP. This file inlines the common f32 functions, and covers the ends of the
// range, where SLEEF overflows early.

#include "Functions.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

using namespace mlir;

namespace rp {
namespace {

using std::numbers::ln2, std::numbers::log2e, std::numbers::pi,
    std::numbers::inv_sqrtpi;

/// e^x in f32, as a value near 1 and the exponent of a power of two. `bias`,
/// which must be even, is added to the exponent. Only the low 22 bits of the
/// exponent are valid.
std::pair<Num, Num> reducedExp(Num x, int bias = 0) {
  // The ULP of this number is 1, so the low bits of a sum with it hold an
  // integer.
  double shifter = 0x1.8p23 + bias;
  constexpr double ln2High = 0x1.62e4p-1;
  Num shifted = fma(x, x.like(log2e), x.like(shifter)),
      whole = shifted - shifter;
  Num r = fma(whole, x.like(ln2High - ln2), fma(whole, x.like(-ln2High), x));
  // The minimax fit of (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2.
  Num tail = polynomial(
      r, {0.49999994, 0.166665211, 0.041668389, 0.0083687352, 0.00138145592});
  return {fma(tail, r * r, r) + 1, shifted.bits()};
}

Num timesPowerOfTwo(Num x, Num exponent) {
  return (x.bits() + (exponent << 23)).asFloat();
}

/// `exponent` has twice f32's bias. This takes two steps, so that both factors
/// are normal and a subnormal result rounds once.
Num timesAnyPowerOfTwo(Num x, Num exponent) {
  Num half = exponent >> 1;
  return x * (half << 23).asFloat() * ((exponent - half) << 23).asFloat();
}

/// e^|x| / 2, which is sinh and cosh where e^|x| itself would overflow.
Num halfExp(Num x) {
  // The shift is exact, and e^shift / 2 is known.
  constexpr double shift = 32, factor = 39481480091340.34758;
  return exp(abs(x) - shift) * factor;
}

/// `polynomial` as a loop, in which each step covers all registers of a wide
/// vector. If unrolled, LLVM would run short of registers and evaluate one long
/// dependency chain after another.
Num polynomialInSteps(Num x, ArrayRef<double> coefficients) {
  Emitter &b = x.emitter();
  if (x.lanes() < 16)
    return polynomial(x, coefficients);
  auto later = llvm::to_vector(llvm::reverse(coefficients.drop_back()));
  Num table = b.constant(DenseElementsAttr::get(
      VectorType::get(std::ssize(later), b.getF64Type()), ArrayRef(later)));
  return b.loop(
      b.integer(0), b.integer(std::ssize(later)),
      x.like(coefficients.back()).splat(x.lanes()),
      [&](Num step, ArrayRef<Num> sum) {
        Value place =
            arith::IndexCastOp::create(b, b.getIndexType(), step.value());
        return Nums{
            fma(sum[0], x,
                b.wrap(vector::ExtractOp::create(b, table.value(), place)))};
      })[0];
}

Num nearsOverflow(Num x) { return abs(x) > (x.width() == 64 ? 700 : 80); }
Num isHuge(Num x) { return x > 0x1p60; }

} // namespace

Num polynomial(Num x, ArrayRef<double> coefficients) {
  Num sum = x.like(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, x.like(coefficient));
  return sum;
}

Num exp2(Num x) {
  if (x.width() == 64)
    return apply<math::Exp2Op>(x);
  // Past these bounds the result is zero or infinite. A NaN passes through.
  x = min(x.like(129), max(x.like(-152), x));
  // The low bits of this sum hold the nearest integer, plus twice f32's bias.
  constexpr double shifter = 0x1.8p23 + 2 * 127;
  Num shifted = x + shifter;
  // The fit is that of SLEEF's `exp2f_u10`, whose bits this has for every f32.
  Num value = polynomial(x - (shifted - shifter),
                         {1, 0.6931471825, 0.2402264476, 0.05550347269,
                          0.009618384764, 0.001339262701, 0.0001535920892});
  return timesAnyPowerOfTwo(value, shifted.bits());
}

Num tanh(Num x) {
  if (x.width() == 64)
    return apply<math::TanhOp>(x);
  // Past 10 the result is 1.
  Num a = min(x.like(10), abs(x)), square = a * a;
  // The minimax fit of (tanh(a) / a - 1) / a^2 in a^2, for a <= 0.625.
  Num tail = polynomial(square, {-0.333332807, 0.133314416, -0.0537397154,
                                 0.0206390861, -0.0057049864});
  auto [value, exponent] = reducedExp(a + a);
  Num large = 1 - 2 / (timesPowerOfTwo(value, exponent) + 1);
  return copySign(select(a >= 0.625, large, fma(tail * square, a, a)), x);
}

Num erf(Num x) {
  if (x.width() == 64)
    return apply<math::ErfOp>(x);
  // Past 4 the result is 1.
  Num a = min(x.like(4), abs(x));
  // The minimax fits of erf(a) / a - 1 in a^2, for a <= 0.92, and above that of
  // log(erfc(a)) / a + 1.
  Num small = polynomial(a * a, {0.128379150031, -0.37612496618, 0.112818469735,
                                 -0.0267677470066, 0.0049948617782,
                                 -0.000599953897095});
  Num tail = polynomial(a, {-0.128652162688, -0.635135911162, -0.10626314849,
                            0.0237853499073, -0.00365376571245,
                            0.00032565318123, -1.15223452566e-05});
  auto [value, exponent] = reducedExp(fma(tail, a, -a));
  return copySign(
      select(a > 0.92, 1 - timesPowerOfTwo(value, exponent), fma(small, a, a)),
      x);
}

/// t e^(p(t) - a^2) with t = 2 / (2 + a). The exponent is computed in f64,
/// since its rounding error in f32 would cost the result many bits.
Num erfc(Num x) {
  if (x.width() == 64)
    return apply<math::ErfcOp>(x);
  // Past 10.1 the result is 0.
  Num a = toFloat(min(x.like(10.1), abs(x)), 64), t = 2 / (a + 2);
  Num fit = polynomialInSteps(
      t, {-1.26557177366, 1.00166437197, 0.35482380178, 0.223238081323,
          -0.699822839055, 1.63102411632, -3.48275411148, 4.15448950374,
          -2.7261213048, 0.946328793021, -0.137298633253});
  Num exponent = fit - a * a, high = toFloat(exponent, 32);
  Num tail = exp(high) * toFloat(fma(t, exponent - toFloat(high, 64), t), 32);
  return select(x < 0, 2 - tail, tail);
}

/// Halley's iteration on erf, or near 1 on erfc, from Winitzki's approximation.
Num erfInv(Num x) {
  constexpr double shape = 0.147;
  Num a = abs(toFloat(x, 64));
  Num logarithm = select(a < 0.5, log1p(-(a * a)), log((1 - a) * (1 + a)));
  Num t = 2 / (pi * shape) + logarithm * 0.5, u = logarithm * (-1 / shape);
  Num guess = sqrt(u / (sqrt(t * t + u) + t));
  Emitter &b = x.emitter();
  Num y = b.loop(b.integer(0), b.integer(x.width() == 64 ? 3 : 2), guess,
                 [&](Num, ArrayRef<Num> state) {
                   Num now = state[0];
                   Num residual = select(a < 0.5, apply<math::ErfOp>(now) - a,
                                         (1 - a) - apply<math::ErfcOp>(now));
                   Num step = residual * (0.5 / inv_sqrtpi) * exp(now * now);
                   return Nums{now - step / (1 + now * step)};
                 })[0];
  return copySign(toFloat(select(a == 1, a.like(HUGE_VAL), y), x.width()), x);
}

Num remainder(Num x, Num y) {
  // In f64, the quotient of two f32 values cannot overflow. The quotient of two
  // f64 values can, so x is first reduced modulo large multiples of y.
  Num a = toFloat(x, 64), m = toFloat(y, 64);
  if (x.width() == 64)
    for (int times : {2, 1}) {
      Num multiple = times == 2 ? m * 0x1p700 * 0x1p700 : m * 0x1p700;
      a = except(a.splat(m.lanes()), abs(a) > abs(multiple),
                 [&] { return a % multiple; });
    }
  return toFloat(a % m, x.width());
}

Num exp(Num x) {
  if (x.width() == 64)
    return apply<math::ExpOp>(x);
  // Past these bounds the result is 0 or infinite. NaN passes through them.
  auto [value, exponent] =
      reducedExp(min(x.like(89), max(x.like(-104), x)), 2 * 127);
  return timesAnyPowerOfTwo(value, exponent);
}

/// e ln 2 + 2 atanh((m - 1) / (m + 1)) for x = m 2^e, with the leading terms in
/// pairs of floats. The fit and the roundings follow SLEEF's `logf_u10`, and
/// the result is bit-identical to it for every f32.
Num log(Num x) {
  if (x.width() == 64)
    return apply<math::LogOp>(x);
  constexpr auto ln2High = static_cast<double>(static_cast<float>(ln2));
  auto split = [](Num normal) {
    Num power = ((normal * (1 / 0.75)).bits() >> 23) - 127;
    return Nums{timesPowerOfTwo(normal, -power), power};
  };
  // One unsigned comparison finds all but the positive normal floats.
  constexpr int64_t leastNormal = 1 << 23, infinity = 255 << 23;
  Num isRare = compare(arith::CmpIPredicate::uge, x.bits() - leastNormal,
                       x.bits().like(infinity - leastNormal));
  Emitter &b = x.emitter();
  Num anyIsRare = anyOf(isRare);
  Nums parts = b.branch(
      anyIsRare,
      [&] {
        Num isTiny = x < 0x1p-126;
        Nums scaled = split(select(isTiny, x * 0x1p64, x));
        return Nums{scaled[0], select(isTiny, scaled[1] - 64, scaled[1])};
      },
      [&] { return split(x); });
  Num m = parts[0], e = parts[1].cast<arith::SIToFPOp>(x.elementType());

  Num above = m - 1, below = m + 1, belowRest = m - (below - 1);
  Num inverse = 1 / below, ratio = above * inverse;
  Num shortfall = fma(-belowRest, inverse, fma(-below, inverse, x.like(1)));
  Num ratioRest = fma(ratio, shortfall, fma(inverse, above, -ratio));
  Num square = ratio * ratio;
  Num tail = square * ratio *
             polynomial(square, {0.6666694880, 0.3996108174, 0.3027294874});

  Num whole = e * ln2High, twice = ratio + ratio, sum = whole + twice;
  Num rest = fma(e, x.like(ln2 - ln2High), fma(e, x.like(ln2High), -whole));
  rest = fma(ratioRest, x.like(2), ((whole - sum) + twice) + rest);
  Num total = sum + tail;
  Num usual = total + (((sum - total) + tail) + rest);
  auto withEdges = [&] {
    Num edge = select(x == 0, x.like(-HUGE_VAL),
                      select(x > 0, x, x.like(double{NAN})));
    return select((x > 0) & (x < HUGE_VAL), usual, edge);
  };
  return b.choose(anyIsRare, withEdges, [&] { return usual; });
}

Num log1p(Num x) {
  return except(apply<math::Log1pOp>(x), isHuge(x), [&] { return log(x); });
}

Num sinh(Num x) {
  return except(apply<math::SinhOp>(x), nearsOverflow(x),
                [&] { return copySign(halfExp(x), x); });
}

Num cosh(Num x) {
  return except(apply<math::CoshOp>(x), nearsOverflow(x),
                [&] { return halfExp(x); });
}

Num asinh(Num x) {
  return except(apply<math::AsinhOp>(x), isHuge(abs(x)),
                [&] { return copySign(log(abs(x)) + ln2, x); });
}

Num acosh(Num x) {
  return except(apply<math::AcoshOp>(x), isHuge(x),
                [&] { return log(x) + ln2; });
}

Num logistic(Num x) {
  Num small = exp(-abs(x));
  return select(x >= 0, x.like(1), small) / (small + 1);
}

} // namespace rp
