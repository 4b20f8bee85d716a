// Evaluates a block of a packed kernel's operand, into the layout of its tiles.

#include "PackedKernel.h"

#include "UnitSteps.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {

Index PackedKernel::placeOf(Emitter &b, int side, const Index &inFree,
                            const Index &inDepth, int64_t plane) const {
  if (side == rowSide)
    return inFree * tile.rowStride() + inDepth + plane * tile.planeStride();
  return Strided({paddedColumns() / tile.columns(), tile.columns()},
                 {layout.panel, 1})
             .at(b, inFree) +
         inDepth * layout.step + plane * tile.columns();
}

void PackedKernel::pack(Task &task, int side, Value packed, const Index &start,
                        const Index &inBatch, const Range &free,
                        const Range &deep) {
  constexpr int64_t linesAhead = 2;
  Emitter &b = task.b;
  const Range &vectors = alongDepth[side] ? deep : free,
              &lines = alongDepth[side] ? free : deep;
  // The hardware's prefetcher does not follow from one line to the next.
  int64_t lineStep = (alongDepth[side] ? product.free[side] : product.depth)
                         .innermost(side)
                         .second;
  llvm::SaveAndRestore<std::optional<int64_t>> prefetching(
      task.values.prefetchDistance,
      product.isPatches(side)          ? 0
      : streamsRows && side == rowSide ? depth.capacity() * product.termsPerStep
                                       : linesAhead * lineStep);
  int64_t atOnce = tile.hasBf16Pairs() ? tile.lanes : lanes;
  auto evaluate = [&](const Index &line, const Index &index) {
    Nums factors =
        alongDepth[side]
            ? product.factors(task.values, side, inBatch, line, index)
            : product.factors(task.values, side, inBatch, index, line);
    if (tile.core)
      factors.push_back(packExponent(*tile.core, factors.front(), side));
    return factors;
  };
  auto evaluateLine =
      [&](Num line, function_ref<void(const Index &, int64_t, Num)> store) {
        Index position = lines.at(line);
        vectors.blocking.forEachVector(
            vectors.block, std::min(atOnce, vectors.blocking.chunk),
            [&](const Index &index, const Index &local) {
              Nums factors = evaluate(position, index);
              for (int64_t plane = 0; plane < tile.planes; ++plane)
                store(local, plane, factors[plane]);
            });
      };
  auto place = [&](Num line, const Index &local, int64_t plane) {
    Index across = Index::variable(line, lines.blocking.capacity() - 1);
    return start + (alongDepth[side] ? placeOf(b, side, across, local, plane)
                                     : placeOf(b, side, local, across, plane));
  };

  // Pack several lines at a time. Storing to a different panel with each vector
  // takes three times as long.
  if (side == columnSide && !alongDepth[side] && inPanels &&
      paddedColumns() > 4 * tile.columns()) {
    constexpr int64_t together = 8;
    if (task.values.prefetchDistance != 0)
      task.values.prefetchDistance = together * lineStep;
    b.loop(b.integer(0), (lines.size() + (together - 1)) / together,
           [&](Num group) {
             Num first = group * together,
                 end = min(first + together, lines.size());
             vectors.blocking.forEachVector(
                 vectors.block, atOnce,
                 [&](const Index &index, const Index &local) {
                   b.loop(first, end, [&](Num line) {
                     Nums factors = evaluate(lines.at(line), index);
                     for (int64_t plane = 0; plane < tile.planes; ++plane)
                       storeLanes(packed, place(line, local, plane),
                                  factors[plane]);
                   });
                 });
           });
    return;
  }
  if (alongDepth[side] == (side == rowSide)) {
    b.loop(b.integer(0), lines.size(), [&](Num line) {
      evaluateLine(line, [&](const Index &local, int64_t plane, Num factor) {
        storeLanes(packed, place(line, local, plane), factor);
      });
    });
    return;
  }

  int64_t lineStride = roundUp(vectors.blocking.capacity(), transposeWidth),
          planeStride = transposeWidth * lineStride;
  Value staged = task.allocate(tile.element, tile.planes * planeStride).memref;
  if (!vectors.blocking.length.isMultipleOf(transposeWidth) ||
      !lines.blocking.length.isMultipleOf(transposeWidth))
    clearLanes(b, tile.lanes, staged, 0, tile.planes * planeStride);
  b.loop(
      b.integer(0), (lines.size() + (transposeWidth - 1)) / transposeWidth,
      [&](Num group) {
        Num first = group * transposeWidth;
        b.loop(first, min(first + transposeWidth, lines.size()), [&](Num line) {
          Index row =
              Index::variable(line - first, transposeWidth - 1) * lineStride;
          evaluateLine(
              line, [&](const Index &local, int64_t plane, Num factor) {
                storeLanes(staged, row + local + plane * planeStride, factor);
              });
        });
        for (int64_t plane = 0; plane < tile.planes; ++plane)
          callTranspose(
              b, kernel.backend, staged, b.integer(plane * planeStride),
              lineStride, packed, place(first, 0, plane).emit(b),
              side == rowSide ? tile.rowStride() : layout.step, vectors.size());
      });
}

PackedScales PackedKernel::allocateScales(Task &task) const {
  if (!tile.scaleBlock)
    return {};
  auto allocate = [&](int64_t lines) {
    int64_t count = lines * Tile::mostBlocks;
    Value scales = task.allocate(task.b.getF32Type(), count).memref;
    clearLanes(task.b, tile.lanes, scales, 0, count);
    return scales;
  };
  return {allocate(stripCapacity()), allocate(sumStride())};
}

void PackedKernel::packScales(Task &task, PackedScales scales,
                              const Index &inBatch, const Range &strip,
                              const Range &wide, const Range &deep) const {
  Emitter &b = task.b;
  int64_t length = tile.scaleBlock;
  b.loop(b.integer(0), (deep.size() + (length - 1)) / length, [&](Num number) {
    Index block = Index::variable(number, Tile::mostBlocks - 1),
          first = Index::variable(depth.start(deep.block) / length + number,
                                  (kernel.extent(product.depth.size()) - 1)
                                      .divideDown(length)) *
                  length;
    b.loop(b.integer(0), strip.size(), [&](Num row) {
      storeLanes(scales.ofA,
                 Index::variable(row, stripCapacity()) * Tile::mostBlocks +
                     block,
                 product.scalesOf(task.values, rowSide, inBatch, strip.at(row),
                                  first));
    });
    columns.forEachVector(
        wide.block, tile.lanes, [&](const Index &column, const Index &local) {
          storeLanes(scales.ofB, block * sumStride() + local,
                     product.scalesOf(task.values, columnSide, inBatch, column,
                                      first));
        });
  });
}

} // namespace rp
