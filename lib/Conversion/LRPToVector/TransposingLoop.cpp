// A tiled loop for kernels that read a transposed source. A plain loop would
// fetch a cache line for each element, and those lines may all fall in one set.
// This loop works in squares, and first copies each such source's square to the
// stack, reading it in its own memory order.

#include "Helpers.h"

using namespace mlir;

namespace rp {
namespace {

/// Below a height of `leastSide`, the lanes are close enough for a plain loop.
constexpr int64_t side = 32, leastSide = 8;

/// The size of the dimension of `tensor` that has this stride, or 0.
int64_t sizeAtStride(Value tensor, int64_t stride) {
  for (auto [size, own] :
       llvm::zip(shapeOf(tensor), stridesOf(shapeOf(tensor))))
    if (own == stride && size > 1)
      return size;
  return 0;
}

/// `callTranspose` cannot move pairs, so a complex square is read by columns.
bool canTranspose(const Buffer &square) { return !isComplex(square.element); }

/// A copy of the first `length` elements of each line of a square, as columns.
Buffer transposed(Task &task, CpuBackend &backend, const Buffer &square,
                  int64_t length) {
  Emitter &b = task.b;
  Buffer turned = task.allocate(square.element, side * side);
  b.loop(side / transposeWidth, [&](Num group) {
    Num first = group * transposeWidth;
    callTranspose(b, backend, square.memref, first * side, side, turned.memref,
                  first, side, b.integer(length));
  });
  return turned;
}

} // namespace

bool Kernel::addTransposingLoop(ValueRange tensors, LoopBody body,
                                int64_t run) {
  int64_t count = countOf(tensors.front()), stride = 0;
  for (Value tensor : tensors)
    stride = std::max(stride, contiguousStrideOf(tensor));
  if (stride <= 1)
    return false;
  SetVector<Value> sources;
  for (Value tensor : tensors)
    for (Value source : sourcesOf(tensor))
      if (contiguousStrideOf(source) == stride)
        sources.insert(source);
  int64_t height = sizeAtStride(sources.front(), stride),
          tall = std::min(side, height);
  if (height < leastSide || run < side || stride % run != 0 ||
      backend.sizes.isSymbolic({height, stride}))
    return false;
  // The last square of a line overlaps the one before, so some elements are
  // computed twice, which is wrong in a kernel that works in place.
  bool isInPlace =
      llvm::SmallDenseSet<unsigned>(llvm::from_range, slots).size() <
      slots.size();
  if (isInPlace && (height % tall != 0 || run % side != 0))
    return false;

  int64_t down = llvm::divideCeilSigned(height, side),
          across = llvm::divideCeilSigned(run, side);
  Dims grid{count / height / stride, stride / run, across, down};
  // These counts are no sizes, and must not be taken for symbolic ones.
  if (backend.sizes.isSymbolic({across, down}))
    return false;
  addShares(
      extent(product(grid)),
      estimateOperations() > 4 * count ? operations() : extent(4 * count),
      [&](Task &task, const Index &number) {
        Emitter &b = task.b;
        auto staged = llvm::map_to_vector(sources, [&](Value source) {
          return task.allocate(elementOf(source), side * side);
        });
        Coordinates square = delinearize(b, number, grid);
        auto startOf = [&](const Index &tile, int64_t size) {
          int64_t step = std::min(side, size);
          return size % step == 0 ? tile * step
                                  : Index::variable(min((tile * step).emit(b),
                                                        b.integer(size - step)),
                                                    size - step);
        };
        Index corner =
            (square[0] * height + startOf(square[3], height)) * stride +
            square[1] * run + startOf(square[2], run);
        auto forEachLine =
            [&](int64_t lines, int64_t length,
                function_ref<void(const Index &, const Index &)> visit) {
              b.loop(lines, [&](Num line) {
                forEachVector(b, length, lanes(), [&](const Index &along) {
                  visit(Index::variable(line, lines - 1), along);
                });
              });
            };
        task.values.prefetchDistance = side;
        forEachLine(side, tall, [&](const Index &column, const Index &rows) {
          for (auto [source, buffer] : llvm::zip(sources, staged))
            buffer.store(
                column * side + rows,
                task.values.at(source, corner + rows * stride + column));
        });
        for (Buffer &buffer : staged)
          if (canTranspose(buffer))
            buffer = transposed(task, backend, buffer, tall);
        forEachLine(tall, side, [&](const Index &row, const Index &columns) {
          Index index = corner + row * stride + columns;
          for (auto [source, buffer] : llvm::zip(sources, staged))
            task.values.remember(source, index,
                                 buffer.load(b, canTranspose(buffer)
                                                    ? row * side + columns
                                                    : columns * side + row));
          body(task, index);
        });
      });
  return true;
}

} // namespace rp
