// The loops over a panel's register tiles, for any instruction that multiplies
// 32-bit words of A and B and adds the products to a vector of sums. The loops
// are inlined into a function that selects the instruction set.

#ifndef RP_LIB_RUNTIME_CPU_TILES_H
#define RP_LIB_RUNTIME_CPU_TILES_H

#include "rp/Runtime/CallingConvention.h"

#include "llvm/Support/Alignment.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <memory>

namespace rp {

// With AddressSanitizer's check at each access, inlining all tiles into one
// function would take many minutes to compile.
#if __has_feature(address_sanitizer)
#define RP_TILE_INLINING [[gnu::noinline]]
constexpr int mostUnrolled = 1;
#else
#define RP_TILE_INLINING [[gnu::always_inline]] inline
constexpr int mostUnrolled = 16;
#endif

/// An owned buffer of floats that is aligned for vectors. An aligned `new`
/// would cut small pieces off the heap's large blocks, which fragments it.
class Floats {
  std::unique_ptr<char[]> room;

public:
  explicit Floats(int64_t count)
      : room(count > 0 ? new char[count * sizeof(float) + cacheLine] : nullptr),
        data(reinterpret_cast<float *>(
            room.get() +
            llvm::offsetToAlignedAddr(room.get(), llvm::Align(cacheLine)))) {}

  float *const data;
};

/// An instruction that takes `Terms` terms from each 32-bit word. A derived
/// class defines `add(sum, a, b)`. Words have type float, whatever they hold.
template <int Lanes, int Terms>
struct Instruction {
  using Words = float __attribute__((ext_vector_type(Lanes)));
  using Bits = uint32_t __attribute__((ext_vector_type(Lanes)));
  static constexpr int64_t lanes = Lanes, terms = Terms, columns = 2 * lanes,
                           mostSteps = sumBlockLength / Terms,
                           rowStride = mostSteps + packedRowSlack;

  /// The width of a tile in vectors. With several terms to a word, B is copied
  /// one panel at a time, so a tile is one panel wide.
  static constexpr int mostVectors = Lanes == 16 && Terms == 1 ? 4 : 2;
  /// The height of a tile. Rows with an arbitrary stride may share a cache set,
  /// so they must not outnumber the L1 cache's ways.
  static constexpr int rowsFor(int vectors) {
    return Terms > 1 ? 12 : 2 * vectors > mostVectors ? 6 : 8;
  }

  /// Adjusts a sum before the first step.
  void enter(Words & /*sum*/, int /*vector*/) const {}

  /// `load` and `store` touch only the first `count` lanes in memory.
  [[gnu::always_inline]] static void load(Words &words, const char *place,
                                          int64_t count) {
    if (count >= Lanes)
      std::memcpy(&words, place, sizeof(Words));
    else
      words = __builtin_masked_load(
          firstLanes(count), reinterpret_cast<const float *>(place), Words{});
  }
  [[gnu::always_inline]] static void store(const Words &words, char *place,
                                           int64_t count) {
    if (count >= Lanes)
      std::memcpy(place, &words, sizeof(Words));
    else
      __builtin_masked_store(firstLanes(count), words,
                             reinterpret_cast<float *>(place));
  }

private:
  using Mask = bool __attribute__((ext_vector_type(Lanes)));

  [[gnu::always_inline]] static Mask firstLanes(int64_t count) {
    using Integer = std::conditional_t<Lanes == 16, uint16_t, uint8_t>;
    return __builtin_bit_cast(Mask, static_cast<Integer>((1 << count) - 1));
  }
};

/// Prefetches `PackedProduct::upcoming` a little at a time, since a burst of
/// cache misses would stall the loads of the multiply-adds.
class Fetcher {
public:
  explicit Fetcher(const PackedProduct &product)
      : region(product.upcoming.begin()), last(product.upcoming.end()),
        haste(product.haste) {}

  [[gnu::always_inline]] void fetchSome() {
    if (next >= end && !startLine())
      return;
    fetchTwoLines();
#pragma nounroll
    for (int64_t left = haste; left > 0; --left)
      fetchTwoLines();
  }

private:
  [[gnu::always_inline]] void fetchTwoLines() {
    for (int i = 0; i < 2; ++i, next += cacheLine)
      __builtin_prefetch(next, /*rw=*/0, /*locality: the L2 cache*/ 2);
  }

  [[gnu::always_inline]] bool startLine() {
    if (region == last)
      return false;
    if (line >= region->lines) {
      ++region;
      line = 0;
      return false;
    }
    next = region->first + line++ * region->stride;
    end = next + region->length;
    return true;
  }

  const Upcoming *region, *last;
  const char *next = nullptr, *end = nullptr;
  int64_t line = 0, haste;
};

template <int Rows, int Vectors, typename Op>
RP_TILE_INLINING void multiplyTile(const Op &op, const PackedProduct &p,
                                   int64_t top, Fetcher &fetcher) {
  using Words = typename Op::Words;
  auto placeOf = [&](int64_t row, int64_t vector) {
    return (top + row) * p.sumStride + vector * int64_t{sizeof(Words)};
  };
  auto widthOf = [&](int vector) {
    return vector + 1 < Vectors ? Op::lanes : p.columns - vector * Op::lanes;
  };

  Words sums[Rows][Vectors] = {};
#pragma unroll mostUnrolled
  for (int row = 0; row < Rows; ++row)
#pragma unroll mostUnrolled
    for (int vector = 0; vector < Vectors; ++vector) {
      if (p.source)
        Op::load(sums[row][vector], p.source + placeOf(row, vector),
                 widthOf(vector));
      op.enter(sums[row][vector], vector);
    }

  int64_t rowStride = Op::terms > 1 ? Op::rowStride : p.rowStride;
  const float *a = p.a + top * rowStride, *b = p.b;
  auto addStep = [&]() __attribute__((always_inline)) {
    Words right[Vectors];
#pragma unroll mostUnrolled
    for (int vector = 0; vector < Vectors; ++vector)
      std::memcpy(&right[vector],
                  static_cast<const void *>(b + vector / 2 * p.panel +
                                            vector % 2 * Op::lanes),
                  sizeof(Words));
#pragma unroll mostUnrolled
    for (int row = 0; row < Rows; ++row) {
      float left;
      std::memcpy(&left, static_cast<const void *>(a + row * rowStride),
                  sizeof(float));
#pragma unroll mostUnrolled
      for (int vector = 0; vector < Vectors; ++vector)
        op.add(sums[row][vector], Words(left), right[vector]);
    }
    ++a;
    b += p.step;
  };
  constexpr int64_t together = 4;
  const char *totals = p.target + placeOf(0, 0);
#pragma nounroll
  for (int64_t group = 0; group < p.depth / together; ++group) {
    if (group < Rows) {
      for (int vector = 0; vector <= Vectors; ++vector)
        __builtin_prefetch(totals + vector * sizeof(Words) -
                           (vector == Vectors));
      totals += p.sumStride;
    }
    fetcher.fetchSome();
#pragma unroll mostUnrolled
    for (int64_t step = 0; step < together; ++step)
      addStep();
  }
#pragma nounroll
  for (int64_t step = 0; step < p.depth % together; ++step)
    addStep();

#pragma unroll mostUnrolled
  for (int row = 0; row < Rows; ++row)
#pragma unroll mostUnrolled
    for (int vector = 0; vector < Vectors; ++vector) {
      if (p.adds) {
        Words before;
        Op::load(before, p.target + placeOf(row, vector), widthOf(vector));
        sums[row][vector] += before;
      }
      Op::store(sums[row][vector], p.target + placeOf(row, vector),
                widthOf(vector));
    }
}

/// Multiplies the rows from `top` on, in tiles of `Rows` and then smaller ones.
template <int Rows, int Vectors, typename Op>
[[gnu::always_inline]] inline void multiplyRows(const Op &op,
                                                const PackedProduct &p,
                                                int64_t top, Fetcher &fetcher) {
#pragma nounroll
  for (; top + Rows <= p.rows; top += Rows)
    multiplyTile<Rows, Vectors>(op, p, top, fetcher);
  if constexpr (Rows > 1)
    multiplyRows<(Rows > 4 ? (Rows - 1) / 4 * 4 : Rows - 1), Vectors>(
        op, p, top, fetcher);
}

/// `p` is one tile wide at most, and its depth counts the instruction's words.
template <typename Op, int Vectors = Op::mostVectors>
[[gnu::always_inline]] inline void
multiplyColumns(const Op &op, const PackedProduct p, Fetcher &fetcher) {
  if (p.columns > (Vectors - 1) * Op::lanes)
    multiplyRows<Op::rowsFor(Vectors), Vectors>(op, p, 0, fetcher);
  else if constexpr (Vectors > 1)
    multiplyColumns<Op, Vectors - 1>(op, p, fetcher);
}

/// The part of `whole` that is one tile wide and starts at column `left`, which
/// must be the first column of a panel.
template <typename Op>
PackedProduct columnsOf(const PackedProduct &whole, int64_t left) {
  PackedProduct part = whole;
  part.b += left / Op::columns * whole.panel;
  part.columns = std::min(Op::mostVectors * Op::lanes, whole.columns - left);
  part.target += left * sizeof(float);
  if (part.source)
    part.source += left * sizeof(float);
  return part;
}

} // namespace rp

#endif // RP_LIB_RUNTIME_CPU_TILES_H
