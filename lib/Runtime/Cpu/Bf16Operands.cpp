// Products of floats that fit bf16, two terms at a time.
//
// `vdpbf16ps` does two fused multiply-adds, the upper halves first, and flushes
// subnormals. No subnormal arises if the initial sum and every product are
// multiples of the smallest normal float, since a rounded sum of such multiples
// is also one.

#include "NarrowOperands.h"

#if defined(__x86_64__)
#include <immintrin.h>

#pragma clang attribute push(                                                  \
    __attribute__((target("avx512bw,avx512bf16"), min_vector_width(512))),     \
    apply_to = function)

namespace rp {
namespace {

struct Bf16Instruction : Instruction<16, 2> {
  static void add(Words &sum, const Words &a, const Words &b) {
    sum = _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
  }
};

/// The same two multiply-adds, in f32, which keeps subnormals.
struct WidenedInstruction : Instruction<16, 2> {
  static constexpr int rowsFor(int) { return 8; }

  static void add(Words &sum, const Words &a, const Words &b) {
    constexpr uint32_t upper = 0xFFFF0000;
    sum = _mm512_fmadd_ps((Words)((Bits)a & upper), (Words)((Bits)b & upper),
                          sum);
    sum = _mm512_fmadd_ps((Words)((Bits)a << 16), (Words)((Bits)b << 16), sum);
  }
};

/// Finds the smallest nonzero value among pairs of bf16.
class Least {
public:
  void see(__m512i pairs) {
    // Doubling drops the sign, and subtracting 1 wraps a zero to the maximum.
    least =
        _mm512_min_epu16(least, (__m512i)((__v32hu)pairs + (__v32hu)pairs - 1));
  }

  void seeLines(const float *words, int64_t lines, int64_t stride,
                int64_t length) {
    constexpr int64_t lanes = Bf16Instruction::lanes;
    int64_t whole = length & -lanes;
    for (; lines > 0; --lines, words += stride) {
      for (int64_t i = 0; i < whole; i += lanes)
        see(_mm512_loadu_si512(words + i));
      if (whole < length)
        see(_mm512_maskz_loadu_epi32((1U << (length - whole)) - 1,
                                     words + whole));
    }
  }

  /// Its biased exponent; 256 if there is no such value.
  int exponent() const {
    return (__builtin_reduce_min((__v32hu)least) + 1) >> 8;
  }

private:
  __m512i least = ~__m512i{};
};

/// Packs floats into pairs of bf16, and tracks whether using those is exact.
class Pairing {
public:
  using Op = Bf16Instruction;

  /// An odd depth is padded with a zero term. That changes no sum, because no
  /// sum here is -0.
  void pairRow(float *words, const float *row, int64_t depth) {
    // Word i takes the upper halves of floats 2i + 1 and 2i.
    const auto halves = (__m512i)(Op::Bits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,
                                           12, 13, 14, 15} *
                                      0x40004 +
                                  0x10003);
    auto pairFrom = [&](int64_t i, uint32_t given) {
      __m512i first = _mm512_maskz_loadu_epi32(given, row + i),
              second =
                  _mm512_maskz_loadu_epi32(given >> 16, row + i + Op::lanes);
      put(words + i / 2, _mm512_permutex2var_epi16(first, halves, second),
          first | second);
    };
    int64_t whole = depth & -Op::columns;
    for (int64_t i = 0; i < whole; i += Op::columns)
      pairFrom(i, ~0U);
    if (whole < depth)
      pairFrom(whole, (1U << (depth - whole)) - 1);
  }

  void pairPanel(float *words, const float *b, int64_t step, int64_t depth) {
    auto pairWith = [&](const float *second) {
      for (int64_t i = 0; i < Op::columns; i += Op::lanes) {
        __m512i upper = _mm512_loadu_si512(b + i),
                lower = _mm512_loadu_si512(second + i);
        put(words + i, upper | _mm512_srli_epi32(lower, 16), upper | lower);
      }
    };
    for (; depth >= 2; depth -= 2, b += 2 * step, words += Op::columns)
      pairWith(b + step);
    if (static const float zeros[Op::columns] = {}; depth == 1)
      pairWith(zeros);
  }

  bool fits() const {
    return _mm512_test_epi32_mask(anyBits, _mm512_set1_epi32(0xFFFF)) == 0;
  }

  Least least;

private:
  void put(float *place, __m512i pairs, __m512i bits) {
    _mm512_store_si512(place, pairs);
    anyBits |= bits;
    least.see(pairs);
  }

  __m512i anyBits{};
};

/// Whether each initial sum of the panel is +0 or has no bit below the smallest
/// normal float.
bool startsCoarsely(const PackedProduct &panel) {
  using Op = Bf16Instruction;
  constexpr uint32_t leastCoarse = 24 << 23;
  __mmask16 fine = 0;
  for (int64_t row = 0; row < panel.rows; ++row)
    for (int64_t i = 0; i < panel.columns; i += Op::lanes) {
      Op::Words sums;
      Op::load(sums, panel.source + row * panel.sumStride + i * sizeof(float),
               panel.columns - i);
      fine |= _mm512_mask_cmplt_epu32_mask(
          _mm512_test_epi32_mask((__m512i)sums, (__m512i)sums),
          (__m512i)((Op::Bits)sums & INT32_MAX),
          _mm512_set1_epi32(leastCoarse));
    }
  return fine == 0;
}

/// Whether no subnormal arises, given each operand's least exponent.
bool staysNormal(const PackedProduct &panel, int inA, int inB) {
  // A product's lowest bit is 7 + 7 places below the product of its operands'
  // leading bits.
  constexpr int leastExponentSum = 2 * 127 + 14 - 126;
  return std::min(inA, inB) > 0 && inA + inB >= leastExponentSum &&
         (!panel.source || startsCoarsely(panel));
}

/// Both kernels share this one copy of the tiles.
[[gnu::noinline]] void multiplyPanel(const PackedProduct &panel,
                                     Fetcher &shared) {
  Fetcher fetcher = shared;
  multiplyColumns(Bf16Instruction(), panel, fetcher);
  shared = fetcher;
}

} // namespace

void multiplyPairs(const PackedProduct *product) {
  using Op = Bf16Instruction;
  Least inA;
  inA.seeLines(product->a, product->rows, Op::rowStride, product->depth);
  int leastInA = inA.exponent();
  Fetcher fetcher(*product);
  for (int64_t left = 0; left < product->columns; left += Op::columns) {
    PackedProduct panel = columnsOf<Op>(*product, left);
    Least inB;
    inB.seeLines(panel.b, panel.depth, panel.step, Op::columns);
    if (staysNormal(panel, leastInA, inB.exponent()))
      multiplyPanel(panel, fetcher);
    else
      multiplyColumns(WidenedInstruction(), panel, fetcher);
  }
}

int64_t multiplyAsBf16(const PackedProduct &product) {
  using Op = Bf16Instruction;
  // A small sample rejects most operands that do not fit.
  alignas(64) float sample[Op::columns];
  Pairing inA, first;
  first.pairRow(sample, product.a, std::min(product.depth, Op::columns));
  first.pairPanel(sample, product.b, 0, 1);
  if (!first.fits())
    return 0;

  NarrowCopies<Op> copies(product);
  for (int64_t row = 0; row < product.rows; ++row) {
    inA.pairRow(copies.a + row * Op::rowStride,
                product.a + row * product.rowStride, product.depth);
    if (!inA.fits())
      return 0;
  }
  int leastInA = inA.least.exponent();

  int64_t left = 0;
  Fetcher fetcher(product);
  for (; left < product.columns; left += Op::columns) {
    PackedProduct panel = columnsOf<Op>(product, left);
    Pairing inB;
    inB.pairPanel(copies.b, panel.b, panel.step, panel.depth);
    if (!inB.fits() || !staysNormal(panel, leastInA, inB.least.exponent()))
      break;
    multiplyPanel(copies.inPlaceOf(panel), fetcher);
  }
  return left;
}

} // namespace rp

#pragma clang attribute pop
#endif
