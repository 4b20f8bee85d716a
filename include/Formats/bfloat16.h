// bfloat16 as a C++ number.

#ifndef RP_FORMATS_BFLOAT16_H
#define RP_FORMATS_BFLOAT16_H

// This header is for host code, and needs only the C++17 standard library.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <ostream>
#include <type_traits>

namespace rp {

/// The top 16 bits of a float: 8 exponent bits and 7 mantissa bits. Every
/// conversion and every operation rounds once, to nearest even.
class bfloat16 {
public:
  constexpr bfloat16() = default;

  /// Any NaN becomes 0x7FC0.
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  explicit bfloat16(T value) {
    std::uint32_t wide = patternOf(toOddFloat(value));
    // Adding just under half a unit, plus the last kept bit, carries exactly
    // when nearest-even rounds up.
    pattern = isNan(wide) ? quietNan
                          : static_cast<std::uint16_t>(
                                (wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
  }

  /// Rounds toward zero. Any NaN becomes 0x7FC0.
  static bfloat16 truncate(float value) {
    std::uint32_t wide = patternOf(value);
    return fromBits(isNan(wide) ? quietNan
                                : static_cast<std::uint16_t>(wide >> 16));
  }

  static constexpr bfloat16 fromBits(std::uint16_t bits) {
    bfloat16 result;
    result.pattern = bits;
    return result;
  }
  constexpr std::uint16_t bits() const { return pattern; }

  /// The conversion is exact, so it is implicit. Comparisons go through float.
  operator float() const { return floatWith(std::uint32_t{pattern} << 16); }

  constexpr bfloat16 operator-() const { return fromBits(pattern ^ 0x8000); }
  constexpr bfloat16 operator+() const { return *this; }

  // A float has more than twice the precision of bfloat16, so computing in
  // float and then rounding gives the correctly rounded result.
  friend bfloat16 operator+(bfloat16 a, bfloat16 b) {
    return bfloat16(float(a) + float(b));
  }
  friend bfloat16 operator-(bfloat16 a, bfloat16 b) {
    return bfloat16(float(a) - float(b));
  }
  friend bfloat16 operator*(bfloat16 a, bfloat16 b) {
    return bfloat16(float(a) * float(b));
  }
  friend bfloat16 operator/(bfloat16 a, bfloat16 b) {
    return bfloat16(float(a) / float(b));
  }
  bfloat16 &operator+=(bfloat16 other) { return *this = *this + other; }
  bfloat16 &operator-=(bfloat16 other) { return *this = *this - other; }
  bfloat16 &operator*=(bfloat16 other) { return *this = *this * other; }
  bfloat16 &operator/=(bfloat16 other) { return *this = *this / other; }

  friend std::ostream &operator<<(std::ostream &os, bfloat16 value) {
    return os << float(value);
  }

private:
  static constexpr std::uint16_t quietNan = 0x7FC0;

  static constexpr bool isNan(std::uint32_t wide) {
    return (wide & 0x7FFFFFFF) > 0x7F800000;
  }
  static std::uint32_t patternOf(float value) {
    std::uint32_t wide = 0;
    std::memcpy(&wide, &value, sizeof wide);
    return wide;
  }
  static float floatWith(std::uint32_t wide) {
    float value = 0;
    std::memcpy(&value, &wide, sizeof value);
    return value;
  }

  /// Rounds to odd: truncates, and sets the last bit if the result is inexact.
  /// The value then stays on the same side of every tie of the next rounding.
  template <typename T>
  static float toOddFloat(T value) {
    auto nearest = static_cast<float>(value);
    if constexpr (std::numeric_limits<T>::digits >
                  std::numeric_limits<float>::digits) {
      auto exact = static_cast<long double>(value);
      if (exact < nearest || exact > nearest)
        return floatWith(
            (patternOf(nearest) - (std::fabs(exact) < std::fabs(nearest))) | 1);
    }
    return nearest;
  }

  std::uint16_t pattern = 0;
};

} // namespace rp

template <>
struct std::numeric_limits<rp::bfloat16> : std::numeric_limits<float> {
  static constexpr bool is_iec559 = false;
  static constexpr int digits = 8, digits10 = 2, max_digits10 = 4;

  static constexpr rp::bfloat16 min() { return rp::bfloat16::fromBits(0x0080); }
  static constexpr rp::bfloat16 max() { return rp::bfloat16::fromBits(0x7F7F); }
  static constexpr rp::bfloat16 lowest() { return -max(); }
  static constexpr rp::bfloat16 epsilon() {
    return rp::bfloat16::fromBits(0x3C00);
  }
  static constexpr rp::bfloat16 round_error() {
    return rp::bfloat16::fromBits(0x3F00);
  }
  static constexpr rp::bfloat16 infinity() {
    return rp::bfloat16::fromBits(0x7F80);
  }
  static constexpr rp::bfloat16 quiet_NaN() {
    return rp::bfloat16::fromBits(0x7FC0);
  }
  static constexpr rp::bfloat16 signaling_NaN() {
    return rp::bfloat16::fromBits(0x7F81);
  }
  static constexpr rp::bfloat16 denorm_min() {
    return rp::bfloat16::fromBits(0x0001);
  }
};

/// The two zeros are equal, and so hash alike.
template <>
struct std::hash<rp::bfloat16> {
  std::size_t operator()(rp::bfloat16 value) const {
    return std::hash<float>()(value);
  }
};

#endif // RP_FORMATS_BFLOAT16_H
