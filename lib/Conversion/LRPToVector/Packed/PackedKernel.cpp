// The loops of a packed kernel's task.

#include "PackedKernel.h"

#include "../Stages.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {

void PackedKernel::forEachSum(Num firstRow, Num endRow, const Range &strip,
                              const Range &wide, SumVisitor visit) const {
  firstRow.emitter().loop(firstRow, endRow, [&](Num row) {
    Index inFree[2];
    inFree[rowSide] = strip.at(row);
    Index rowOfSums =
        Index::variable(row - firstRow, stripCapacity() - 1) * sumStride();
    columns.forEachVector(wide.block, lanes,
                          [&](const Index &column, const Index &local) {
                            inFree[columnSide] = column;
                            visit(rowOfSums + local, inFree);
                          });
  });
}

void PackedKernel::loadInitial(Task &task, Value sums, Num firstSum,
                               const Index &inBatch, const Range &strip,
                               const Range &wide) const {
  Emitter &b = task.b;
  b.loop(b.integer(0), (strip.size() + (tile.rows - 1)) / tile.rows * tile.rows,
         [&](Num row) {
           clearLanes(
               b, tile.lanes, sums,
               Index::variable(firstSum + row * sumStride(), countOf(sums)),
               sumStride());
         });
  forEachSum(b.integer(0), strip.size(), strip, wide,
             [&](const Index &place, const Index(&inFree)[2]) {
               Index index = product.positionInResult(task.b, inBatch, inFree);
               storeLanes(sums,
                          Index::variable(firstSum, countOf(sums)) + place,
                          task.values.at(getInitial(product.op), index).value);
             });
}

void PackedKernel::emitEpilogue(Task &task, Value sums, Num firstSum,
                                const Index &inBatch, const Range &strip,
                                const Range &wide) {
  Emitter &b = task.b;
  int64_t together = std::max<int64_t>(Stages::usualBlock / paddedColumns(), 1);
  b.loop(b.integer(0), divideUp(strip.size(), together), [&](Num group) {
    Num first = group * together, end = min(first + together, strip.size());
    Index start =
        Index::variable(firstSum + first * sumStride(), countOf(sums));
    finishSums(kernel, task, product, inBatch, together * sumStride(),
               [&](SumsVisitor visit) {
                 forEachSum(first, end, strip, wide,
                            [&](const Index &place, const Index(&inFree)[2]) {
                              Num sum = loadLanes(b, sums, start + place);
                              visit(inFree, place,
                                    tile.scaleBlock ? sum.asFloat() : sum);
                            });
               });
  });
}

void PackedKernel::forEachChain(const Range &deep, Num totals, Num partials,
                                function_ref<void(const Chain &)> run) const {
  Emitter &b = totals.emitter();
  Num first = depth.start(deep.block), last = first + deep.size();
  if (tile.scaleBlock)
    return run({b.integer(0), deep.size(), b.boolean(false), totals, first > 0,
                totals});
  if (sumBlock == 0)
    return run({b.integer(0), deep.size(),
                getInitial(product.op) ? b.boolean(true) : first > 0, totals,
                b.boolean(false), totals});
  int64_t block = sumBlock;
  auto part = [&](Num begin, Num end) {
    Num isLater = begin >= block, waiting = select(isLater, partials, totals);
    Num finishes = (end % block == 0) | (end == b.size(product.depth.size()));
    run({begin - first, end - first, begin % block != 0, waiting,
         finishes & isLater, select(finishes, totals, waiting)});
  };
  if (tile.core)
    return b.loop(first / block, (last + (block - 1)) / block, [&](Num number) {
      part(max(first, number * block), min(last, (number + 1) * block));
    });
  if (isAligned)
    return part(first, last);
  Num middle = min(last, (first / block + 1) * block);
  part(first, middle);
  b.when(middle < last, [&] { part(middle, last); });
}

void PackedKernel::multiplyUnpacked(Task &task, Value packedA, Value sums,
                                    const Index &inBatch, const Range &wide,
                                    const Range &deep, const Chain &chain) {
  Emitter &b = task.b;
  bool isOrdered = streams && columns.runsPerBlock == 1 &&
                   columns.chunk % lanes == 0 &&
                   columns.length.isMultipleOf(lanes);
  llvm::SaveAndRestore<std::optional<int64_t>> prefetching(
      task.values.prefetchDistance, isOrdered ? 0 : distanceToLinesAhead());
  columns.forEachVector(
      wide.block, lanes, [&](const Index &column, const Index &local) {
        auto placesFrom = [&](Num offset) {
          SmallVector<Index> places;
          for (int64_t row = 0; row < tile.rows; ++row)
            places.push_back(Index::variable(offset, countOf(sums)) + local +
                             row * sumStride());
          return places;
        };
        auto addStep = [&](Num step, ArrayRef<Num> before) {
          if (isOrdered)
            prefetchInOrder(task, inBatch, wide, deep,
                            local.first().emit(b) / lanes * deep.size() + step);
          Nums after(before),
              factors = product.factors(task.values, columnSide, inBatch,
                                        column, deep.at(step));
          Index inDepth = Index::variable(step, depth.capacity() - 1);
          for (int64_t plane = 0; plane < tile.planes; ++plane)
            for (int64_t row = 0; row < tile.rows; ++row) {
              Num left = loadLanes(b, packedA,
                                   placeOf(b, rowSide, row, inDepth, plane));
              after[row] = tile.add(after[row], left.splat(local.laneCount()),
                                    factors[plane].splat(local.laneCount()));
            }
          return after;
        };
        runChain(tile, chain, sums, placesFrom, [&](const Nums &first) {
          return b.loop(chain.begin, chain.end, first, addStep);
        });
      });
}

PackedKernel::Share PackedKernel::shareOf(Num task) const {
  Emitter &b = task.emitter();
  Num across = columns.count(b), down = countRowShares(b),
      place = task / across % down, all = strips.count(b);
  return {Index::below(task / (down * across), product.batch.size()),
          all * place / down,
          all * (place + 1) / down,
          {columns, columns.block(task % across)}};
}

Index PackedKernel::firstInPanels(const Range &wide, const Range &deep) const {
  return Index::variable(columns.start(wide.block) / tile.columns() *
                                 layout.panel +
                             depth.start(deep.block) * layout.step,
                         countOf(panels));
}

Num PackedKernel::countTasks(Emitter &b) const {
  return b.size(product.batch.size()) * countRowShares(b) * columns.count(b);
}

void PackedKernel::emitTask(Task &task) {
  Emitter &b = task.b;
  int64_t depthRows = roundUp(depth.capacity(), transposeWidth);
  // Between blocks of depth, the sums of all the task's strips must be kept.
  int64_t sumsPerStrip = stripCapacity() * sumStride(),
          keptStrips =
              depth.staticCount() != 1 && !keepsColumns ? stripsEach : 1;
  int64_t kept = keptStrips * sumsPerStrip;
  Value sums =
      task.allocate(tile.element, (keepsPartials ? 2 : 1) * kept).memref;
  Value packedA =
      task.allocate(tile.element,
                    roundUp(stripCapacity(), transposeWidth) * tile.rowStride())
          .memref;
  int64_t perDepthBlock = inPanels
                              ? paddedColumns() / tile.columns() * layout.panel
                              : depthRows * layout.step,
          keptBlocks = keepsColumns ? *depth.staticCount() : 1;
  Value packedB =
      panels ? b.getBlock()->getArgument(kernel.slots[panels.getArgNumber()])
      : skipsPacking
          ? nullptr
          : task.allocate(tile.element, keptBlocks * perDepthBlock).memref;

  PackedScales scales = allocateScales(task);

  Share share = shareOf(task.number);
  const auto &[inBatch, firstStrip, endStrip, wide] = share;
  Num zero = b.integer(0), depthBlocks = depth.count(b);
  auto firstOfB = [&](Num depthNumber) {
    if (panels)
      return firstInPanels(wide, {depth, depth.block(depthNumber)});
    return keepsColumns
               ? Index::variable(depthNumber, keptBlocks - 1) * perDepthBlock
               : Index();
  };
  auto packColumns = [&](Num depthNumber) {
    Range deep{depth, depth.block(depthNumber)};
    Index first = firstOfB(depthNumber);
    b.when(wide.size() % tile.columns() != 0, [&] {
      Index lastPanel =
          Index::variable(wide.size() / tile.columns(), paddedColumns()) *
          layout.panel;
      b.loop(b.integer(0), deep.size(), [&](Num step) {
        clearLanes(b, tile.lanes, packedB,
                   first + lastPanel +
                       Index::variable(step, depthRows) * layout.step,
                   tile.planes * tile.columns());
      });
    });
    pack(task, columnSide, packedB, first, inBatch, wide, deep);
  };
  auto multiplyStrip = [&](Num stripNumber, Num depthNumber) {
    Range deep{depth, depth.block(depthNumber)},
        strip{strips, strips.block(stripNumber)};
    pack(task, rowSide, packedA, 0, inBatch, strip, deep);
    if (tile.scaleBlock)
      packScales(task, scales, inBatch, strip, wide, deep);
    if (!callsHost)
      b.loop(strip.size(),
             (strip.size() + (tile.rows - 1)) / tile.rows * tile.rows,
             [&](Num row) {
               clearLanes(b, tile.lanes, packedA,
                          Index::variable(row, stripCapacity()) *
                              tile.rowStride(),
                          tile.rowStride());
             });
    Num firstSum = keptStrips > 1 ? (stripNumber - firstStrip) * sumsPerStrip
                                  : b.integer(0);
    if (getInitial(product.op))
      b.when(depthNumber == 0,
             [&] { loadInitial(task, sums, firstSum, inBatch, strip, wide); });
    SmallVector<UpcomingLines> upcoming =
        findUpcoming(task, share, stripNumber, depthNumber);
    forEachChain(deep, firstSum, firstSum + kept, [&](const Chain &chain) {
      if (skipsPacking)
        return multiplyUnpacked(task, packedA, sums, inBatch, wide, deep,
                                chain);
      Num firstB = firstOfB(depthNumber).emit(b);
      if (callsHost)
        return callHostMultiply(task, kernel.backend, tile, packedA, packedB,
                                firstB, layout, sums, sumStride(), strip.size(),
                                wide.size(), chain, upcoming);
      callMultiply(b, kernel.backend, tile, packedA, packedB, firstB, layout,
                   sums, sumStride(), strip.size(), wide.size(), chain, scales);
    });
    b.when(depthNumber == depthBlocks - 1,
           [&] { emitEpilogue(task, sums, firstSum, inBatch, strip, wide); });
  };

  if (keepsColumns) {
    b.loop(zero, depthBlocks, packColumns);
    b.loop(firstStrip, endStrip, [&](Num stripNumber) {
      b.loop(zero, depthBlocks,
             [&](Num depthNumber) { multiplyStrip(stripNumber, depthNumber); });
    });
    return;
  }
  b.loop(zero, depthBlocks, [&](Num depthNumber) {
    if (!panels && !skipsPacking)
      packColumns(depthNumber);
    b.loop(firstStrip, endStrip,
           [&](Num stripNumber) { multiplyStrip(stripNumber, depthNumber); });
  });
}

void emitContractionKernel(Kernel &kernel, Operation *contraction) {
  if (!emitCodeKernel(kernel, contraction))
    emitFloatRowsKernel(kernel, contraction, [&] {
      if (!emitPlainDotKernel(kernel))
        PackedKernel(kernel, contraction).emit();
    });
}

} // namespace rp
