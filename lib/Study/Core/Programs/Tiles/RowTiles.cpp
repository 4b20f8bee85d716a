// Cuts the rows of a large result, such as logits, into tiles.

#include "RowTiles.h"

namespace rp {

RowTiles::RowTiles(ArrayRef<int64_t> shape)
    : dim(std::ssize(shape) - 2), stride(shape.back()) {
  // Each tile reads all the last layer's weights, which takes enough rows to
  // pay for.
  constexpr int64_t usualElements = 1 << 24, enoughRows = 256;
  int64_t most = std::max(usualElements, enoughRows * shape.back());
  while (dim > 0 && stride * shape[dim] <= most)
    stride *= shape[dim--];
  extent = shape[dim];
  outerExtent = product(shape.take_front(dim));
  size = llvm::divideCeilSigned(extent,
                                llvm::divideCeilSigned(extent, most / stride));
}

RowTiles::Tile RowTiles::operator[](int64_t number) const {
  int64_t outer = number / blocks(), next = number % blocks() * size,
          start = std::min(next, extent - size);
  return {outer, start, (next - start) * stride,
          (outer * extent + next) * stride};
}

} // namespace rp
