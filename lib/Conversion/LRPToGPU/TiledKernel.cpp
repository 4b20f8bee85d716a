// A dot or a convolution on a GPU. A block owns a tile of the result:
//
// 1. It loads the operands' first terms, through their producers and roundings.
// 2. It loads each further tile of terms while it multiplies the one before.
//    If the operands have scales, it applies them after each block of terms.
// 3. It passes the sums through shared memory to their consumers.

#include "TileReader.h"

#include "rp/Codegen/Elements/Pointwise.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// This many rows of sums fit in shared memory at once.
constexpr int64_t spilledRows = 64;

/// Moves the ops from `first` to `last` to the builder's place, except for
/// those that read memory and what they need. A thread then has all its loads
/// in flight during the ops in between.
void deferArithmetic(Emitter &b, Operation *first, Operation *last) {
  Block *block = b.getInsertionBlock();
  Block::iterator place = b.getInsertionPoint();
  auto ops = llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(first->getIterator(), std::next(last->getIterator()))));
  DenseSet<Operation *> moved;
  for (Operation *op : llvm::reverse(ops))
    if (isMemoryEffectFree(op) &&
        llvm::all_of(op->getUsers(), [&](Operation *user) {
          return moved.contains(block->findAncestorOpInBlock(*user));
        })) {
      op->moveBefore(block, place);
      place = op->getIterator();
      moved.insert(op);
    }
}

class Tiling {
public:
  Tiling(GpuKernel &kernel, const Contraction &product, const TileProduct &tile,
         Thread &thread)
      : product(product), tile(tile), thread(thread), b(thread.b),
        reader(product, tile, thread), root(kernel.results().front()),
        sumRows(std::min(tile.sizes[0], spilledRows)),
        sumStride(tile.sizes[1] + threadLanes) {
    int64_t scaleCount =
        2 * reader.blocksInTile * (tile.sizes[0] + tile.sizes[1]);
    shared = thread.share(
        std::max(tile.sharedBytes() + scaleCount * bytesOf(b.getF32Type()),
                 sumRows * sumStride * bytesOf(product.plan.sumType)));
    if (scaleCount)
      scales =
          thread.viewOf(shared, tile.sharedBytes(), b.getF32Type(), scaleCount);
    thread.function->setAttr("nvvm.minctasm",
                             b.getI32IntegerAttr(tile.residentBlocks));
  }

  void emit() {
    int64_t terms = product.depth.size(),
            tiles = llvm::divideCeilSigned(terms, tile.depth),
            part = partLengthOf(product);
    Nums zeros = tile.start(b), state;
    // If the sum is in parts or has scales, the state holds the sums and then
    // their totals. A plain total starts at -0, which changes no value.
    for (Num zero : zeros)
      state.push_back(part && !product.plan.unit
                          ? zero.like(-0.0).splat(zero.lanes())
                          : zero);
    if (Value initial = getInitial(product.op))
      state = reader.loadSums(initial);
    if (part)
      state.append(Nums(state));
    if (reader.blocksInTile)
      for (Num zero : zeros)
        state.push_back(b.constant(b.getF32FloatAttr(0)).splat(zero.lanes()));
    auto totalsOf = [&](ArrayRef<Num> now) {
      Nums totals;
      for (auto [sum, total] : llvm::zip(now, now.drop_front(zeros.size())))
        totals.push_back(total + sum);
      return totals;
    };
    auto addTile = [&](Num number, ArrayRef<Num> before) {
      TileReader::Loaded next =
          reader.load(Index::variable(number, tiles - 2) + 1);
      Operation *first = &b.getInsertionBlock()->front(),
                *last = &*std::prev(b.getInsertionPoint());
      Nums after = multiply(number, tile.depth, Nums(before), /*isLast=*/false);
      deferArithmetic(b, first, last);
      keep(next, stageOf(number + 1));
      return after;
    };

    keep(reader.load(0), 0);
    int64_t perPart = part ? part / tile.depth : tiles;
    Num last = b.integer(tiles - 1);
    state =
        b.loop(b.integer(0), b.integer(llvm::divideCeilSigned(tiles, perPart)),
               state, [&](Num number, ArrayRef<Num> before) {
                 Nums now(before);
                 if (part)
                   now = llvm::to_vector<4>(
                       llvm::concat<Num>(zeros, totalsOf(before)));
                 Num first = number * perPart;
                 return b.loop(first, min(first + perPart, last), now, addTile);
               });
    state = multiply(last, terms - (tiles - 1) * tile.depth, state,
                     /*isLast=*/true);
    if (part)
      state = totalsOf(state);
    finish(ArrayRef(state).take_back(zeros.size()));
  }

private:
  static Index stageOf(Num number) { return Index::variable(number & 1, 1); }

  Index placeOfScale(const Index &stage, int side, const Index &line,
                     const Index &block) const {
    return (stage * reader.blocksInTile + block) *
               (tile.sizes[0] + tile.sizes[1]) +
           side * tile.sizes[0] + line;
  }

  void keep(const TileReader::Loaded &all, const Index &stage) {
    for (const TileReader::Piece &each : all.factors)
      b.when(each.isOwn, [&] {
        tile.put(thread, shared, stage, each.side, each.line, each.along,
                 each.values);
      });
    for (const TileReader::Piece &each : all.scales)
      b.when(each.isOwn, [&] {
        scales.store(placeOfScale(stage, each.side, each.line, each.along),
                     each.values[0]);
      });
    tile.publish(thread);
  }

  /// Adds the first `terms` terms of tile `number` to the state.
  Nums multiply(Num number, int64_t terms, Nums state, bool isLast) {
    Index stage = stageOf(number);
    size_t count = tile.start(b).size();
    int64_t step = tile.depth / std::max<int64_t>(reader.blocksInTile, 1);
    for (int64_t first = 0; first < terms; first += step) {
      llvm::copy(tile.multiply(thread, shared, stage, first,
                               std::min(step, terms - first),
                               ArrayRef(state).take_front(count)),
                 state.begin());
      if (!reader.blocksInTile)
        continue;
      int64_t tilesInBlock = product.scaleBlock / step;
      state = b.branch(
          isLast || tilesInBlock == 1 ? b.boolean(true)
                                      : (number + 1) % tilesInBlock == 0,
          [&] { return endBlock(state, stage, first / step); },
          [&] { return state; });
    }
    return state;
  }

  /// Adds the scaled sums to their totals, and restarts the sums.
  Nums endBlock(ArrayRef<Num> state, const Index &stage, int64_t block) {
    auto read = [&](int side, ArrayRef<Index> runs) {
      return b.concatenate(llvm::map_to_vector(runs, [&](const Index &run) {
        return scales.load(b, placeOfScale(stage, side, run, block)).value;
      }));
    };
    Nums after = tile.start(b);
    for (auto [place, sum, total] : llvm::zip(tile.placesOfSums(thread), state,
                                              state.drop_front(after.size()))) {
      Num left = read(0, place.row), right = read(1, place.columns);
      after.push_back(total + scaleSum(sum, left, right,
                                       multipliesDoubledCodes(product.op)));
    }
    return after;
  }

  /// Runs the epilogue. The sums pass through shared memory, so that the
  /// consumers' code is emitted only once and stores are coalesced.
  void finish(ArrayRef<Num> sums) {
    Value result = product.op->getResult(0);
    Buffer room = thread.viewOf(
        shared, 0, reader.blocksInTile ? b.getF32Type() : product.plan.sumType,
        sumRows * sumStride);
    Strided columnsInResult = product.free[1].inResult();
    bool isAlongRow = columnsInResult.runStride() == 1;
    int64_t lanes = isAlongRow
                        ? lanesForRun(std::gcd(columnsInResult.runLength(),
                                               runLengthOf(root)))
                        : 1;
    int64_t rounds = tile.sizes[0] / sumRows, vectors = tile.sizes[1] / lanes;
    b.loop(rounds, [&](Num round) {
      thread.synchronize();
      for (auto [place, sum] : llvm::zip(tile.placesOfSums(thread), sums)) {
        auto [own, within] = place.row.divide(b, sumRows);
        b.when(own.emit(b) == round, [&] {
          for (auto [number, run] : llvm::enumerate(place.columns))
            room.store(within * sumStride + run,
                       sum.slice(static_cast<int64_t>(number) * run.laneCount(),
                                 run.laneCount()));
        });
      }
      thread.synchronize();
      thread.forEach(sumRows * vectors, [&](const Index &item) {
        auto [row, vector] = item.divide(b, isAlongRow ? vectors : sumRows);
        if (!isAlongRow)
          std::swap(row, vector);
        Num down = (reader.corner[0] + row).emit(b) + round * sumRows,
            across = (reader.corner[1].divide(b, lanes).first + vector).emit(b);
        int64_t rows = product.free[0].size(),
                columns = product.free[1].size() / lanes;
        b.when((down < rows) & (across < columns), [&] {
          Index at[] = {Index::variable(down, rows - 1),
                        Index::variable(across, columns - 1) * lanes +
                            Index::lanes(lanes)};
          Index index = product.positionInResult(b, reader.inBatch, at);
          Element sum = room.load(b, row * sumStride + vector * lanes +
                                         Index::lanes(lanes));
          thread.values.remember(
              result, index,
              product.resultOf(thread.values, sum.value, reader.inBatch, at));
          thread.outputs.front().store(index, thread.values.at(root, index));
        });
      });
    });
  }

  const Contraction &product;
  const TileProduct &tile;
  Thread &thread;
  Emitter &b;
  TileReader reader;
  Value root;
  int64_t sumRows, sumStride;
  Value shared;
  Buffer scales;
};

} // namespace

int64_t partLengthOf(const Contraction &product) {
  if (product.plan.unit)
    return product.plan.unit->promote;
  return product.plan.isBlocked && !product.scaleBlock
             ? ContractionPlan::blockLength(product.planes())
             : 0;
}

void TileProduct::chooseSizes(const Contraction &product,
                              std::array<int64_t, 2> least,
                              std::array<int64_t, 2> most) {
  for (int side : {0, 1})
    sizes[side] =
        std::clamp(int64_t{1} << llvm::Log2_64_Ceil(product.free[side].size()),
                   least[side], most[side]);
  while (sizes != least &&
         rp::product(TileReader::gridOf(product, *this)) < enoughBlocks)
    sizes[sizes[0] / least[0] < sizes[1] / least[1]] /= 2;
}

void emitTiledKernel(GpuKernel &kernel, Operation *contraction) {
  Contraction sum(contraction);
  std::unique_ptr<TileProduct> tile =
      TileProduct::onTensorCores(sum, kernel.chip);
  if (!tile)
    tile = TileProduct::inRegisters(sum);
  kernel.addStep(product(TileReader::gridOf(sum, *tile)), [&](Thread &thread) {
    Tiling(kernel, sum, *tile, thread).emit();
  });
}

} // namespace rp
