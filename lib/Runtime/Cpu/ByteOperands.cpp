// Products of small integers, four terms at a time. Floats qualify if each row
// of A and each column of B is int8 values times a power of two, its "unit". A
// block's sums then stay within 2^22, so no f32 multiply-add would round.
//
// `vpdpbusd` takes one operand as unsigned. So 128 is added to A, and each sum
// starts lower by 128 times the sum of its column of B.

#include "NarrowOperands.h"

#if defined(__x86_64__)
#include <immintrin.h>

#pragma clang attribute push(                                                  \
    __attribute__((target("avx512bw,avx512vnni"), min_vector_width(512))),     \
    apply_to = function)

namespace rp {
namespace {

using ByteBase = Instruction<16, 4>;

/// Converts vectors of i32 to bytes, and tracks whether all values fit.
struct IntegerScale {
  static constexpr bool hasUnits = false;

  __m512i toBytes(__m512 words) {
    shifted |= (ByteBase::Bits)words + 128;
    return (__m512i)words;
  }
  bool fits() const { return __builtin_reduce_or(shifted) < 256; }

  ByteBase::Bits shifted{};
};

/// Like `IntegerScale`, for floats. It must first see all values and choose
/// each lane's unit. Units are bounded so that the product of two units and a
/// sum is a normal float.
struct FloatScale {
  static constexpr bool hasUnits = true;

  void see(__m512 floats) {
    low = _mm512_min_ps(floats, low);
    high = _mm512_max_ps(floats, high);
  }

  void chooseUnits(bool sameInAllLanes) {
    using Signed = int32_t __attribute__((ext_vector_type(16)));
    constexpr int leastUnit = 127 - 50, greatestUnit = 127 + 50;
    // A negative power of two counts as slightly smaller in magnitude, since
    // -128 fits a byte.
    Signed greatest =
        __builtin_elementwise_max((Signed)high, ((Signed)low & INT32_MAX) - 1);
    int32_t ofAll = __builtin_reduce_max(greatest);
    Signed exponent = __builtin_elementwise_max(
        ((sameInAllLanes ? Signed(ofAll) : greatest) >> 23) - 6,
        Signed(leastUnit));
    wrong = (ofAll >> 23) - 6 > greatestUnit;
    unit = (__m512)(exponent << 23);
    inverse = (__m512)((2 * 127 - exponent) << 23);
  }

  __m512i toBytes(__m512 floats) {
    __m512i whole = _mm512_cvttps_epi32(floats * inverse);
    wrong |= _mm512_cmpneq_ps_mask(_mm512_cvtepi32_ps(whole) * unit, floats);
    return whole;
  }
  bool fits() const { return wrong == 0; }

  __m512 low{}, high{}, unit{}, inverse{};
  __mmask16 wrong = 0;
};

template <typename Scale>
class ByteInstruction : public ByteBase {
public:
  static void add(Words &sum, const Words &a, const Words &b) {
    sum = (Words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
  }
  void enter(Words &sum, int half) const {
    sum = (Words)((Bits)sum - (Bits)excess[half]);
  }
  void leave(Words &sum, int64_t row, int half) const {
    if constexpr (Scale::hasUnits)
      sum = _mm512_cvtepi32_ps((__m512i)sum) * columnUnits[half] *
            a[row * rowStride + mostSteps];
  }

  /// `packRow` and `packHalf` return whether the values fit. A row's unit is
  /// stored in the padding after the row.
  static bool packRow(float *words, const float *row, int64_t depth) {
    auto read = [&](int64_t i) {
      return _mm512_maskz_loadu_ps(
          0xFFFF >> std::max<int64_t>(i + lanes - depth, 0), row + i);
    };
    Scale scale;
    if constexpr (Scale::hasUnits) {
      for (int64_t i = 0; i < depth; i += lanes)
        scale.see(read(i));
      scale.chooseUnits(/*sameInAllLanes=*/true);
      words[mostSteps] = scale.unit[0];
    }
    for (int64_t i = 0; i < depth; i += lanes)
      _mm_store_ps(words + i / terms,
                   (__m128)(_mm512_cvtepi32_epi8(scale.toBytes(read(i))) ^
                            _mm_set1_epi8(INT8_MIN)));
    return scale.fits();
  }

  bool packHalf(float *words, int half, const PackedProduct &panel) {
    auto read = [&](int64_t i) {
      return _mm512_loadu_ps(panel.b + i * panel.step + half * lanes);
    };
    Scale scale;
    if constexpr (Scale::hasUnits) {
      for (int64_t i = 0; i < panel.depth; ++i)
        scale.see(read(i));
      scale.chooseUnits(/*sameInAllLanes=*/false);
      columnUnits[half] = scale.unit;
    }
    Words total{};
    for (int64_t i = 0; i < panel.depth; i += terms) {
      Bits bytes{};
#pragma unroll
      for (int k = 0; k < terms; ++k)
        if (i + k < panel.depth)
          bytes |= ((Bits)scale.toBytes(read(i + k)) & 0xFF) << 8 * k;
      _mm512_store_ps(words + i / terms * columns + half * lanes, (Words)bytes);
      add(total, (Words)_mm512_set1_epi8(INT8_MIN), (Words)bytes);
    }
    excess[half] = total;
    return scale.fits();
  }

  const float *a = nullptr;

private:
  Words columnUnits[2], excess[2];
};

template <typename Scale>
int64_t multiplyBytes(const PackedProduct &product) {
  using Op = ByteInstruction<Scale>;
  // A small sample rejects most operands that do not fit.
  alignas(64) float sample[Op::rowStride];
  if (!Op::packRow(sample, product.a, std::min(product.depth, Op::lanes)) ||
      !Op::packRow(sample, product.b, Op::lanes))
    return 0;

  NarrowCopies<Op> copies(product);
  Op op;
  op.a = copies.a;
  for (int64_t row = 0; row < product.rows; ++row)
    if (!Op::packRow(copies.a + row * Op::rowStride,
                     product.a + row * product.rowStride, product.depth))
      return 0;
  int64_t left = 0;
  Fetcher fetcher(product);
  for (; left < product.columns; left += Op::columns) {
    PackedProduct panel = columnsOf<Op>(product, left);
    if (!op.packHalf(copies.b, 0, panel) || !op.packHalf(copies.b, 1, panel))
      break;
    multiplyColumns(op, copies.inPlaceOf(panel), fetcher);
  }
  return left;
}

} // namespace

int64_t multiplyAsBytes(const PackedProduct &product, bool ofIntegers) {
  // In a smaller product, finding the units would cost more than it saves.
  constexpr int64_t leastSide = 32;
  if (ofIntegers)
    return multiplyBytes<IntegerScale>(product);
  return product.source || std::min(product.rows, product.columns) < leastSide
             ? 0
             : multiplyBytes<FloatScale>(product);
}

} // namespace rp

#pragma clang attribute pop
#endif
