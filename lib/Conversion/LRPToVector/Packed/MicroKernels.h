// The microkernels that all packed contractions of a module share.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_MICROKERNELS_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_MICROKERNELS_H

#include "../Kernel.h"
#include "rp/Codegen/Elements/Products.h"
#include "rp/Codegen/Elements/UnitSum.h"
#include "rp/Conversion/HostCalls.h"

namespace rp {

/// The block of sums that stays in registers, and how products are added to it.
struct Tile {
  Type element;
  int64_t rows, vectors, lanes;
  /// How many products each step along the depth adds to each sum.
  int64_t planes;
  std::optional<Format> accumulator;
  /// With a tensor core, the two planes are the factors and their exponents.
  std::optional<UnitSum> core = std::nullopt;
  /// Whether a step adds two terms. Each packed i32 is then two i16s, and each
  /// f32 is two bf16s, which only the host's kernel takes.
  bool hasPairs = false;
  /// If nonzero, each block of this many steps is summed from zero, scaled, and
  /// added to an f32 total.
  int64_t scaleBlock = 0;
  /// Whether the last such block is shorter.
  bool hasShortBlock = false;
  /// Whether the factors are twice the codes.
  bool areDoubled = false;

  /// One call has at most this many blocks with their own scales.
  static constexpr int64_t mostBlocks = 16;

  /// `sum` after one step.
  Num add(Num sum, Num a, Num b) const;

  bool hasBf16Pairs() const { return hasPairs && element.isF32(); }
  int64_t columns() const { return vectors * lanes; }
  /// The maximum depth of one call, so that a panel of B stays in the L1 cache.
  int64_t maxDepth() const {
    return ContractionPlan::blockLength(planes) / (hasBf16Pairs() ? 2 : 1);
  }
  /// Packed A is [row][plane][depth].
  int64_t planeStride() const { return maxDepth() + packedRowSlack; }
  int64_t rowStride() const { return planes * planeStride(); }
};

/// Packed B has element (column, depth, plane) at
///   column / tile columns * panel + depth * step + plane * tile columns +
///   column % tile columns
struct PanelLayout {
  int64_t panel, step;
};

/// One segment of each sum's chain of multiply-adds: the steps of the packed
/// depth from `begin` to `end`. `source` and `target` are offsets of the first
/// sum.
struct Chain {
  Num begin, end;
  /// Whether the segment starts from the values at `source`, and not from zero.
  Num resumes, source;
  /// Whether its result is added to the values at `target`, or replaces them.
  Num adds, target;
};

/// Loads a chain's sums, calls `addSteps` to add its steps, and stores them.
/// `placesFrom` maps a chain's offset to the positions of its vectors in
/// `sums`.
void runChain(const Tile &tile, const Chain &chain, Value sums,
              function_ref<SmallVector<Index>(Num)> placesFrom,
              function_ref<Nums(Nums)> addSteps);

/// The fields of an `Upcoming`.
struct UpcomingLines {
  Num first, lines, stride, length;
};

/// The scales of a tile's blocks. A's are [row][block], for `mostBlocks`
/// blocks. B's are [block][column], with the stride of the sums.
struct PackedScales {
  Value ofA = nullptr, ofB = nullptr;
};

/// Runs `chain` on A * B. The sizes may round up to whole tiles.
void callMultiply(Emitter &b, CpuBackend &backend, const Tile &tile,
                  Value packedA, Value packedB, Num firstB, PanelLayout layout,
                  Value sums, int64_t sumStride, Num rows, Num columns,
                  const Chain &chain, PackedScales scales);
/// Like `callMultiply`, but calls the host's kernel, which also prefetches
/// `upcoming`.
void callHostMultiply(Task &task, CpuBackend &backend, const Tile &tile,
                      Value packedA, Value packedB, Num firstB,
                      PanelLayout layout, Value sums, int64_t sumStride,
                      Num rows, Num columns, const Chain &chain,
                      ArrayRef<UpcomingLines> upcoming);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_MICROKERNELS_H
