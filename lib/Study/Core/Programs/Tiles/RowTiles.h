// Cuts the rows of a large result, such as logits, into tiles.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_TILES_ROWTILES_H
#define RP_LIB_STUDY_CORE_PROGRAMS_TILES_ROWTILES_H

#include "rp/Support/Tensors.h"

namespace rp {

/// A tile has `size` positions along `dim`. It has one position along each
/// earlier dimension and all of each later one, so its elements are adjacent.
struct RowTiles {
  /// The shape must have two or more dimensions, and some elements.
  explicit RowTiles(ArrayRef<int64_t> shape);

  struct Tile {
    /// Where the tile lies along all the earlier dimensions, and along `dim`.
    int64_t outer, start;
    /// The last tile along `dim` may overlap the one before. These give how
    /// many of its elements do, and the position of the next in the result.
    int64_t overlap, first;
  };
  Tile operator[](int64_t number) const;
  int64_t count() const { return outerExtent * blocks(); }
  int64_t elementsPerTile() const { return size * stride; }

  int64_t dim, size, extent, stride, outerExtent;

private:
  int64_t blocks() const { return llvm::divideCeilSigned(extent, size); }
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_TILES_ROWTILES_H
