// Roundings by other means than rp's.

#ifndef RP_TEST_UNIT_ORACLES_H
#define RP_TEST_UNIT_ORACLES_H

// Expected values, from arithmetic on values and from APFloat. Nothing here
// shares code or tables with the rounding emitter.

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringRef.h"

#include <cmath>
#include <random>
#include <vector>

namespace rp::test {
using llvm::APFloat;

struct FloatKind {
  const char *name;
  const llvm::fltSemantics &semantics;

  int width() const {
    return static_cast<int>(APFloat::getSizeInBits(semantics));
  }
  int mantissaBits() const {
    return static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1;
  }
  int exponentBits() const { return width() - 1 - mantissaBits(); }
  APFloat fromBits(uint64_t bits) const {
    return {semantics, llvm::APInt(width(), bits)};
  }
};

inline uint64_t patternOf(const APFloat &x) {
  return x.bitcastToAPInt().getZExtValue();
}

inline APFloat
converted(APFloat x, const llvm::fltSemantics &to,
          llvm::RoundingMode mode = APFloat::rmNearestTiesToEven) {
  bool inexact = false;
  x.convert(to, mode, &inexact);
  return x;
}

inline const FloatKind f16{"f16", APFloat::IEEEhalf()},
    bf16{"bf16", APFloat::BFloat()}, f32{"f32", APFloat::IEEEsingle()},
    f64{"f64", APFloat::IEEEdouble()};

inline const std::vector<FloatKind> narrowKinds = {
    f16,
    bf16,
    {"f8E5M2", APFloat::Float8E5M2()},
    {"f8E4M3FN", APFloat::Float8E4M3FN()},
    {"f8E4M3", APFloat::Float8E4M3()},
    {"f8E3M4", APFloat::Float8E3M4()},
    {"f8E5M2FNUZ", APFloat::Float8E5M2FNUZ()},
    {"f8E4M3FNUZ", APFloat::Float8E4M3FNUZ()},
    {"f8E4M3B11FNUZ", APFloat::Float8E4M3B11FNUZ()},
    {"f6E2M3FN", APFloat::Float6E2M3FN()},
    {"f6E3M2FN", APFloat::Float6E3M2FN()},
    {"f4E2M1FN", APFloat::Float4E2M1FN()}};

inline uint64_t reducePrecision(const FloatKind &kind, uint64_t bits,
                                int exponentBits, int mantissaBits) {
  APFloat given = kind.fromBits(bits);
  if (!given.isFiniteNonZero())
    return bits;
  long double x = std::fabs(given.convertToDouble());
  if (mantissaBits < kind.mantissaBits()) {
    int exponent =
        std::max(std::ilogb(x), APFloat::semanticsMinExponent(kind.semantics));
    long double units = std::ldexp(x, mantissaBits - exponent);
    // With no mantissa, the even neighbour is the one with an even exponent
    // field.
    bool staysEven = mantissaBits == 0 && units == 1.5 && exponent % 2 != 0;
    x = std::ldexp(staysEven ? 1 : std::nearbyint(units),
                   exponent - mantissaBits);
  }
  if (int bias = (1 << (exponentBits - 1)) - 1;
      exponentBits < kind.exponentBits() && x != 0)
    x = std::ilogb(x) > bias ? HUGE_VALL : std::ilogb(x) <= -bias ? 0 : x;
  return patternOf(
      converted(APFloat(std::copysign(static_cast<double>(x),
                                      given.isNegative() ? -1 : 1)),
                kind.semantics));
}

/// `x` in the type `to`, by one of the deterministic modes.
inline APFloat roundTo(const APFloat &x, const llvm::fltSemantics &to,
                       llvm::StringRef mode, bool saturate) {
  APFloat largest = APFloat::getLargest(to, x.isNegative());
  if (x.isInfinity() && (saturate || !APFloat::semanticsHasNaN(to)))
    return largest;
  APFloat inward = converted(x, to, APFloat::rmTowardZero);
  // APFloat takes a finite value just past the largest to the NaN that follows
  // it.
  if (x.isFinite() && !inward.isFinite())
    inward = largest;
  APFloat result = inward;
  if (mode == "odd") {
    if (x.isFinite() &&
        converted(inward, APFloat::IEEEdouble()).convertToDouble() !=
            x.convertToDouble() &&
        patternOf(inward) % 2 == 0 && !inward.bitwiseIsEqual(largest))
      result = converted(x, to,
                         x.isNegative() ? APFloat::rmTowardNegative
                                        : APFloat::rmTowardPositive);
  } else if (mode == "nearest_even" || mode == "nearest_away") {
    result = converted(x, to,
                       mode == "nearest_even" ? APFloat::rmNearestTiesToEven
                                              : APFloat::rmNearestTiesToAway);
  } else if (mode == (x.isNegative() ? "down" : "up")) {
    result = converted(x, to,
                       x.isNegative() ? APFloat::rmTowardNegative
                                      : APFloat::rmTowardPositive);
  }
  return saturate && !result.isFinite() ? largest : result;
}

/// Every pattern of a type of up to 16 bits, and then a few more, so that the
/// last lie in a vector's tail. For a wider type, seeded patterns around each
/// tie of each mantissa width, at the exponents where some format's range ends.
inline std::vector<uint64_t> testPatterns(const FloatKind &kind) {
  std::vector<uint64_t> patterns;
  int bits = kind.mantissaBits(), bias = (1 << (kind.exponentBits() - 1)) - 1;
  uint64_t top = uint64_t{1} << (kind.width() - 1), one = uint64_t{1} << bits;
  std::mt19937_64 random(kind.width());
  if (kind.width() <= 16) {
    for (uint64_t pattern = 0; pattern < 2 * top; ++pattern)
      patterns.push_back(pattern);
  } else {
    for (int exponent = -bias; exponent <= bias + 1; ++exponent) {
      int distance = std::abs(exponent);
      auto isNear = [&](int end) {
        return distance >= end - 1 && distance <= end + 1;
      };
      if (distance > 27 && !(distance >= 125 && distance <= 138) &&
          !isNear(31) && !isNear(63) && !isNear(511) && !isNear(bias))
        continue;
      for (int dropped = 1; dropped <= bits; ++dropped)
        for (uint64_t kept : {uint64_t{0}, one - 1, random() % one})
          for (int step : {-1, 0, 1}) {
            uint64_t tie =
                (kept >> dropped << dropped) + (uint64_t{1} << (dropped - 1));
            patterns.push_back(
                (((exponent + bias) * one + tie + step) & (top - 1)) |
                (random() % 2 * top));
          }
      for (int step : {-1, 0, 1})
        patterns.push_back((((exponent + bias) * one + step) & (top - 1)) |
                           (random() % 2 * top));
    }
  }
  patterns.resize(patterns.size() + (64 - patterns.size() % 64) % 64, top);
  uint64_t infinity = top - one;
  for (uint64_t pattern :
       {top, uint64_t{1}, one - 1, infinity - 1, infinity, infinity + 1,
        top - 1, bias * one + one / 2, (bias + 1) * one - 1,
        bias * one + one / 8, 2 * top - 1})
    patterns.push_back(pattern);
  return patterns;
}

} // namespace rp::test

#endif // RP_TEST_UNIT_ORACLES_H
