// The instructions that compute, on each thread alone.

#include "Emulator.h"

#include <cmath>
#include <limits>

namespace emulator {
namespace {

template <typename Compute, typename... Sources>
void lanewise(Warp &warp, const Instruction &instruction, Mask mask) {
  [&]<size_t... numbers>(std::index_sequence<numbers...>) {
    Lanes &result = warp(instruction, 0);
    std::array<const Lanes *, sizeof...(Sources)> sources{
        &warp(instruction, numbers + 1)...};
    forEachLane(mask, [&](int lane) {
      result[lane] =
          bitsOf(Compute()(valueOf<Sources>((*sources[numbers])[lane])...));
    });
  }(std::index_sequence_for<Sources...>());
}

template <typename Compute, typename Result, typename... Sources>
Handler handlerOf(Result (Compute::*)(Sources...) const) {
  return lanewise<Compute, Sources...>;
}

/// Finds an instruction among those that are added.
class Table {
public:
  explicit Table(const Instruction &instruction) {
    for (size_t i = 0; i + 1 < instruction.parts.size(); ++i)
      opcode += (i ? "." : "") + instruction.parts[i];
  }

  /// `name` is all but the last type.
  template <typename Compute>
  void add(std::string_view name, Compute) {
    if (name == opcode)
      found = handlerOf(&Compute::operator());
  }

  std::string opcode;
  Handler found = nullptr;
};

template <typename T>
void addComparisons(Table &table) {
  table.add("setp.eq", [](T a, T b) { return a == b; });
  table.add("setp.ne", [](T a, T b) { return a < b || a > b; });
  table.add("setp.lt", [](T a, T b) { return a < b; });
  table.add("setp.le", [](T a, T b) { return a <= b; });
  table.add("setp.gt", [](T a, T b) { return a > b; });
  table.add("setp.ge", [](T a, T b) { return a >= b; });
}

/// To an integer type, a float saturates, and NaN gives 0.
template <typename To, typename From>
To converted(From x) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<From>)
    if (!(x > static_cast<From>(Limits::min()) &&
          x < static_cast<From>(Limits::max())))
      return std::isnan(x) ? 0 : x > 0 ? Limits::max() : Limits::min();
  return static_cast<To>(x);
}

template <typename T>
void addToIntegers(Table &table, const std::string &prefix) {
  table.add(prefix + "s8", [](T a) { return converted<int8_t>(a); });
  table.add(prefix + "u8", [](T a) { return converted<uint8_t>(a); });
  table.add(prefix + "s16", [](T a) { return converted<int16_t>(a); });
  table.add(prefix + "u16", [](T a) { return converted<uint16_t>(a); });
  table.add(prefix + "s32", [](T a) { return converted<int32_t>(a); });
  table.add(prefix + "u32", [](T a) { return converted<uint32_t>(a); });
  table.add(prefix + "s64", [](T a) { return converted<int64_t>(a); });
  table.add(prefix + "u64", [](T a) { return converted<uint64_t>(a); });
}

template <typename T>
void addFromAnyType(Table &table) {
  table.add("cvt.rn.f32", [](T a) { return static_cast<float>(a); });
  table.add("cvt.rn.f64", [](T a) { return static_cast<double>(a); });
  addToIntegers<T>(table, std::is_integral_v<T> ? "cvt." : "cvt.rzi.");
}

/// -0 is less than +0, and a NaN is passed over.
template <typename T>
T extreme(T a, T b, bool isLarger) {
  if (std::isnan(a) || std::isnan(b))
    return std::isnan(a) ? b : a;
  return (a == b ? std::signbit(b) : a > b) == isLarger ? a : b;
}

/// An `add` or `mul` without `.rn`, which the driver may fuse, is left out, as
/// are those that approximate or flush.
template <typename T>
void addFloats(Table &table, const std::string &type) {
  table.add("add.rn", [](T a, T b) { return a + b; });
  table.add("sub.rn", [](T a, T b) { return a - b; });
  table.add("mul.rn", [](T a, T b) { return a * b; });
  table.add("div.rn", [](T a, T b) { return a / b; });
  table.add("rcp.rn", [](T a) { return 1 / a; });
  table.add("fma.rn", [](T a, T b, T c) { return std::fma(a, b, c); });
  table.add("sqrt.rn", [](T a) { return std::sqrt(a); });
  table.add("neg", [](T a) { return -a; });
  table.add("abs", [](T a) { return std::abs(a); });
  table.add("copysign", [](T sign, T a) { return std::copysign(a, sign); });
  table.add("min", [](T a, T b) { return extreme(a, b, false); });
  table.add("max", [](T a, T b) { return extreme(a, b, true); });
  table.add("min.NaN", [](T a, T b) {
    return std::isunordered(a, b) ? a + b : extreme(a, b, false);
  });
  table.add("max.NaN", [](T a, T b) {
    return std::isunordered(a, b) ? a + b : extreme(a, b, true);
  });
  table.add("cvt.f64", [](T a) { return static_cast<double>(a); });
  table.add("cvt.rni." + type, [](T a) { return std::nearbyint(a); });
  table.add("cvt.rzi." + type, [](T a) { return std::trunc(a); });
  table.add("cvt.rmi." + type, [](T a) { return std::floor(a); });
  table.add("cvt.rpi." + type, [](T a) { return std::ceil(a); });
  table.add("setp.equ", [](T a, T b) { return !(a < b || a > b); });
  table.add("setp.neu", [](T a, T b) { return a != b; });
  table.add("setp.ltu", [](T a, T b) { return !(a >= b); });
  table.add("setp.leu", [](T a, T b) { return !(a > b); });
  table.add("setp.gtu", [](T a, T b) { return !(a <= b); });
  table.add("setp.geu", [](T a, T b) { return !(a < b); });
  table.add("setp.num", [](T a, T b) { return !std::isunordered(a, b); });
  table.add("setp.nan", [](T a, T b) { return std::isunordered(a, b); });
  addComparisons<T>(table);
  addFromAnyType<T>(table);
}

/// The low bits of these results depend on those of their sources alone.
void addWrapping(Table &table) {
  using T = uint64_t;
  table.add("add", [](T a, T b) { return a + b; });
  table.add("sub", [](T a, T b) { return a - b; });
  table.add("neg", [](T a) { return -a; });
  table.add("mul.lo", [](T a, T b) { return a * b; });
  table.add("mad.lo", [](T a, T b, T c) { return a * b + c; });
  table.add("and", [](T a, T b) { return a & b; });
  table.add("or", [](T a, T b) { return a | b; });
  table.add("xor", [](T a, T b) { return a ^ b; });
  table.add("not", [](T a) { return ~a; });
  table.add("shl", [](T a, uint32_t by) { return by < 64 ? a << by : 0; });
}

void addOfWords(Table &table) {
  using T = uint32_t;
  table.add("shf.l.wrap", [](T low, T high, T by) {
    return (uint64_t{high} << 32 | low) << by % 32 >> 32;
  });
  table.add("shf.r.wrap", [](T low, T high, T by) {
    return (uint64_t{high} << 32 | low) >> by % 32;
  });
  table.add("prmt", [](T low, T high, T choices) {
    T result = 0;
    for (int byte = 0; byte < 4; ++byte, choices >>= 4) {
      T chosen = (uint64_t{high} << 32 | low) >> 8 * (choices & 7) & 0xFF;
      result |= (choices & 8 ? (chosen >> 7) * 0xFF : chosen) << 8 * byte;
    }
    return result;
  });
}

template <typename T>
void addIntegers(Table &table) {
  using Wide =
      std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  using Unsigned = std::make_unsigned_t<T>;
  static constexpr uint32_t width = 8 * sizeof(T);
  table.add("mul.hi", [](T a, T b) { return Wide{a} * b >> width; });
  table.add("mul.wide", [](T a, T b) { return Wide{a} * b; });
  table.add("mad.wide", [](T a, T b, uint64_t c) { return Wide{a} * b + c; });
  table.add("div", [](T a, T b) { return b ? Wide{a} / b : -1; });
  table.add("rem", [](T a, T b) { return b ? Wide{a} % b : -1; });
  table.add("min", [](T a, T b) { return std::min(a, b); });
  table.add("max", [](T a, T b) { return std::max(a, b); });
  table.add("min.relu",
            [](T a, T b) { return std::max<T>(std::min(a, b), 0); });
  table.add("max.relu", [](T a, T b) { return std::max<T>({a, b, 0}); });
  table.add("abs", [](T a) { return a > 0 ? Wide{a} : -Wide{a}; });
  table.add("shr",
            [](T a, uint32_t by) { return Wide{a} >> std::min(by, width); });
  table.add("clz", [](Unsigned a) { return std::countl_zero(a); });
  table.add("popc", [](Unsigned a) { return std::popcount(a); });
  table.add("bfe", [](T a, uint8_t first, uint8_t count) {
    int unused = 128 - std::min<int>(count, width);
    return count
               ? Wide{a} >> std::min<uint32_t>(first, width) << unused >> unused
               : 0;
  });
  addComparisons<T>(table);
  addFromAnyType<T>(table);
  addWrapping(table);
}

template <typename T>
void addPairs(Table &table) {
  static constexpr auto both = [](uint32_t a, uint32_t b, auto op) {
    auto half = [&](int bit) -> uint32_t {
      return static_cast<uint16_t>(
                 op(valueOf<T>(a >> bit), valueOf<T>(b >> bit)))
             << bit;
    };
    return half(0) | half(16);
  };
  table.add("add",
            [](uint32_t a, uint32_t b) { return both(a, b, std::plus()); });
  table.add("min", [](uint32_t a, uint32_t b) {
    return both(a, b, std::ranges::min);
  });
  table.add("max", [](uint32_t a, uint32_t b) {
    return both(a, b, std::ranges::max);
  });
}

} // namespace

Handler findArithmetic(const Instruction &instruction) {
  Table table(instruction);
  const std::string &type = instruction.parts.back();
  auto ofWidth = [&]<typename T>(T) {
    std::string width = std::to_string(8 * sizeof(T));
    if (type == "s" + width)
      addIntegers<T>(table);
    else if (type == "u" + width || type == "b" + width)
      addIntegers<std::make_unsigned_t<T>>(table);
  };
  ofWidth(int8_t());
  ofWidth(int16_t());
  ofWidth(int32_t());
  ofWidth(int64_t());
  if (type == "f32")
    addFloats<float>(table, type);
  else if (type == "f64")
    addFloats<double>(table, type);
  else if (type == "s16x2")
    addPairs<int16_t>(table);
  else if (type == "u16x2")
    addPairs<uint16_t>(table);
  else if (type == "pred")
    addWrapping(table);
  else if (type == "b32")
    addOfWords(table);
  return table.found;
}

} // namespace emulator
