// Products in which one operand is all zeros, as after a format has flushed it,
// or where a mask has hidden it. They take no multiply-adds: each sum is +0, or
// NaN if the other operand has an infinity or a NaN among that sum's terms.

#ifndef RP_LIB_RUNTIME_CPU_ZEROOPERANDS_H
#define RP_LIB_RUNTIME_CPU_ZEROOPERANDS_H

#include "Tiles.h"

#include <cmath>

namespace rp {

template <int Lanes>
class ZeroProduct {
public:
  explicit ZeroProduct(const PackedProduct &product) : p(product) {}

  /// Computes the product and returns true, if an operand is all zeros.
  [[gnu::always_inline]] bool run() const {
    if (p.source || !(areZero<&ZeroProduct::loadA>(p.rows, p.depth) ||
                      areZero<&ZeroProduct::loadB>(p.depth, p.columns)))
      return false;
    for (int64_t first = 0; first < p.columns; first += mostColumns)
      writeColumns(first, std::min(first + mostColumns, p.columns));
    return true;
  }

private:
  using Op = Instruction<Lanes, 1>;
  using Words = typename Op::Words;
  using Bits = typename Op::Bits;
  static constexpr int64_t mostColumns = 1024;

  [[gnu::always_inline]] static bool isZero(const Words &x) {
    return __builtin_reduce_or((Bits)x << 1) == 0;
  }
  /// Like `sum += x * 0` for a sum that is +0 or NaN, without its latency.
  [[gnu::always_inline]] static void addTimesZero(Words &sum, const Words &x) {
    sum = (Words)((Bits)sum | ((Bits)(x * 0) & INT32_MAX));
  }

  [[gnu::always_inline]] void loadA(Words &x, int64_t row, int64_t step) const {
    Op::load(x, reinterpret_cast<const char *>(p.a + row * p.rowStride + step),
             p.depth - step);
  }
  [[gnu::always_inline]] void loadB(Words &x, int64_t step,
                                    int64_t left) const {
    std::memcpy(&x,
                static_cast<const void *>(p.b + left / Op::columns * p.panel +
                                          step * p.step + left % Op::columns),
                sizeof(x));
  }

  /// Whether the lines that `Load` reads are all zeros.
  template <auto Load>
  [[gnu::always_inline]] bool areZero(int64_t lines, int64_t length) const {
    for (int64_t line = 0; line < lines; ++line) {
      Words any{}, x;
      for (int64_t first = 0; first < length; first += Lanes) {
        (this->*Load)(x, line, first);
        any = (Words)((Bits)any | (Bits)x);
      }
      if (!isZero(any))
        return false;
    }
    return true;
  }

  [[gnu::always_inline]] void writeColumns(int64_t first, int64_t end) const {
    Words ofColumns[mostColumns / Lanes], x;
    for (int64_t left = first; left < end; left += Lanes) {
      Words sum{};
      for (int64_t step = 0; step < p.depth; ++step) {
        loadB(x, step, left);
        addTimesZero(sum, x);
      }
      ofColumns[(left - first) / Lanes] = sum;
    }
    for (int64_t row = 0; row < p.rows; ++row) {
      Words lanes{};
      for (int64_t step = 0; step < p.depth; step += Lanes) {
        loadA(x, row, step);
        addTimesZero(lanes, x);
      }
      float ofRow = isZero(lanes) ? 0 : NAN;
      for (int64_t left = first; left < end; left += Lanes) {
        char *place = p.target + row * p.sumStride + left * sizeof(float);
        Words sum = ofColumns[(left - first) / Lanes] + ofRow;
        if (p.adds) {
          Op::load(x, place, end - left);
          sum += x;
        }
        Op::store(sum, place, end - left);
      }
    }
  }

  const PackedProduct &p;
};

} // namespace rp

#endif // RP_LIB_RUNTIME_CPU_ZEROOPERANDS_H
