#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_MICROKERNELS_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_MICROKERNELS_H

#include "Formats/Format.h"
#include "Lowering.h"

// The routines that all packed contractions of a module share.
namespace rp {

/// The block of sums that stays in registers, and what is added to it.
struct Tile {
  Type element;
  int64_t rows, vectors, lanes;
  /// How many products each step along the depth adds to each sum.
  int64_t planes;
  std::optional<Format> accumulator;

  int64_t columns() const { return vectors * lanes; }
  /// The most depth that one call takes: a panel of B then stays in the L1
  /// cache.
  int64_t maxDepth() const { return llvm::divideCeilSigned(8, planes) * 32; }
  /// Packed A is [row][plane][depth]. The slack keeps rows in different cache
  /// sets.
  int64_t planeStride() const { return maxDepth() + 16; }
  int64_t rowStride() const { return planes * planeStride(); }
};

/// Packed B has element (column, depth, plane) at
///   column / tile columns * panel + depth * step + plane * tile columns +
///   column % tile columns
struct PanelLayout {
  int64_t panel, step;
};

/// Adds A * B to C, or sets C to it if `isFirst`. The sizes round up to whole
/// tiles.
void callMultiply(Emitter &b, Lowering &lowering, const Tile &tile,
                  Value packedA, Value packedB, PanelLayout layout, Value sums,
                  Num firstSum, int64_t sumStride, Num rows, Num columns,
                  Num depth, Num isFirst);

/// The side of the squares that `callTranspose` moves.
constexpr int64_t transposeWidth = 8;

/// Writes `transposeWidth` lines of `length` elements, rounded up, as columns.
void callTranspose(Emitter &b, Lowering &lowering, Value source,
                   Num firstSource, int64_t sourceStride, Value target,
                   Num firstTarget, int64_t targetStride, Num length);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_MICROKERNELS_H
