// Reads the operands of a GPU's tile, through their producers and roundings.

#ifndef RP_LIB_CONVERSION_LRPTOGPU_TILEREADER_H
#define RP_LIB_CONVERSION_LRPTOGPU_TILEREADER_H

#include "TileProduct.h"

namespace rp {

/// Emits one thread's part of the reading.
class TileReader {
public:
  /// Values on their way to shared memory. `along` counts terms for factors,
  /// and blocks for scales.
  struct Piece {
    int side;
    Index line, along;
    Nums values;
    Num isOwn;
  };
  struct Loaded {
    std::vector<Piece> factors, scales;
  };

  /// Each block of threads has a tile in a grid of batches, rows and columns.
  static Dims gridOf(const Contraction &product, const TileProduct &tile);

  TileReader(const Contraction &product, const TileProduct &tile,
             Thread &thread);

  /// Loads the thread's share of both operands' terms in tile `number`.
  Loaded load(const Index &number) const;
  /// The thread's elements of a tensor that has the result's shape.
  Nums loadSums(Value tensor) const;

  /// The blocks of terms with their own scales that one tile touches, or 0.
  int64_t blocksInTile;
  /// Where the tile is in the result.
  Index inBatch;
  std::array<Index, 2> corner;

private:
  /// Returns `index`, or the last vector within `size` if `index` is past it.
  Index clamped(const Index &index, int64_t size) const;
  /// Calls `use` with each of the thread's items in a grid of `count`, whose
  /// rows have `length`. A thread without an item repeats the last one.
  void forOwnItems(int64_t count, int64_t length,
                   function_ref<void(Index, Index, Num)> use) const;
  Index inFree(int side, const Index &line) const;
  void loadFactors(int side, const Index &first, std::vector<Piece> &all) const;
  void loadScales(int side, const Index &first, std::vector<Piece> &all) const;

  const Contraction &product;
  const TileProduct &tile;
  Thread &thread;
  Emitter &b;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOGPU_TILEREADER_H
