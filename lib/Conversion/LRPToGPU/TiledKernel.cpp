// A dot or a convolution on a GPU. A block owns a tile of the result:
//
// 1. It loads the operands' first terms, through their producers and roundings.
// 2. It loads each further tile of terms while it multiplies the one before.
// 3. It passes the sums through shared memory to their consumers.

#include "TileProduct.h"

#include "rp/Codegen/Elements/Pointwise.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// This many rows of sums fit in shared memory at once.
constexpr int64_t spilledRows = 64;

class Tiling {
public:
  Tiling(GpuKernel &kernel, const Contraction &product, const TileProduct &tile,
         Thread &thread)
      : root(kernel.results().front()), product(product), tile(tile),
        thread(thread), b(thread.b),
        sumRows(std::min(tile.sizes[0], spilledRows)),
        sumStride(tile.sizes[1] + threadLanes) {
    shared = thread.share(
        std::max(tile.sharedBytes(),
                 sumRows * sumStride * bytesOf(product.plan.sumType)));
    // Ask for two resident blocks, so that one multiplies while the other waits
    // for its loads. The totals are then spilled from registers.
    thread.function->setAttr("nvvm.minctasm", b.getI32IntegerAttr(2));
    Coordinates place = delinearize(b, thread.block, gridOf(product, tile));
    inBatch = place[0];
    corner = {place[1] * tile.sizes[0], place[2] * tile.sizes[1]};
  }

  static Dims gridOf(const Contraction &product, const TileProduct &tile) {
    return {product.batch.size(),
            llvm::divideCeilSigned(product.free[0].size(), tile.sizes[0]),
            llvm::divideCeilSigned(product.free[1].size(), tile.sizes[1])};
  }

  void emit() {
    int64_t terms = product.depth.size(),
            tiles = llvm::divideCeilSigned(terms, tile.depth),
            part = partLengthOf(product);
    Nums zeros = tile.start(b), state;
    size_t count = zeros.size();
    // If the sum is in parts, the state holds the sums and then their totals. A
    // total starts at -0, which changes no value, but a tensor core's starts at
    // +0.
    for (Num zero : zeros)
      state.push_back(part && !product.plan.unit
                          ? zero.like(-0.0).splat(zero.lanes())
                          : zero);
    if (part)
      state.append(Nums(state));
    auto totalsOf = [&](ArrayRef<Num> now) {
      Nums totals;
      for (auto [sum, total] : llvm::zip(now, now.drop_front(count)))
        totals.push_back(total + sum);
      return totals;
    };
    auto multiply = [&](Num number, int64_t depth, Nums now) {
      llvm::copy(tile.multiply(thread, shared, stageOf(number), depth,
                               ArrayRef(now).take_front(count)),
                 now.begin());
      return now;
    };

    auto addTile = [&](Num number, ArrayRef<Num> before) {
      std::vector<Loaded> next = load(Index::variable(number, tiles - 2) + 1);
      Nums after = multiply(number, tile.depth, Nums(before));
      keep(next, stageOf(number + 1));
      return after;
    };

    keep(load(0), 0);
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
    state = multiply(last, terms - (tiles - 1) * tile.depth, state);
    finish(part ? totalsOf(state) : state);
  }

private:
  struct Loaded {
    int side;
    Index line, term;
    Nums factors;
    Num isOwn;
  };

  static Index stageOf(Num number) { return Index::variable(number & 1, 1); }

  /// Returns `index`, or the last vector within `size` if `index` is past it.
  Index clamped(const Index &index, int64_t size) {
    if (index.isWithin(size))
      return index;
    int64_t lanes = index.laneCount(), last = size / lanes - 1;
    Num vector = index.first().divide(b, lanes).first.emit(b);
    return Index::variable(min(vector, vector.like(last)), last) * lanes +
           Index::lanes(lanes);
  }

  /// Loads the thread's share of both operands' terms in tile `number`.
  std::vector<Loaded> load(const Index &number) {
    std::vector<Loaded> all;
    for (int side : {0, 1}) {
      // Neighbouring threads read neighbouring elements.
      Value operand = product.op->getOperand(side);
      int64_t contiguous = std::max<int64_t>(contiguousStrideOf(operand), 1),
              lines = tile.sizes[side];
      bool isAlongDepth =
          product.free[side].innermost(side).second != contiguous;
      auto [run, stride] =
          (isAlongDepth ? product.depth : product.free[side]).innermost(side);
      int64_t length = isAlongDepth ? tile.depth : lines,
              count = lines * tile.depth;
      int64_t lanes = stride == 1 && !product.isPatches(side) &&
                              count >= threadLanes * threadsPerBlock
                          ? lanesForRun(std::gcd(std::gcd(run, length),
                                                 runLengthOf(operand)))
                          : 1;
      for (int64_t first = 0; first < count / lanes; first += threadsPerBlock) {
        Index item = thread.number + first;
        Num isOwn = item.isWithin(count / lanes) ? b.boolean(true)
                                                 : item.emit(b) < count / lanes;
        auto [across, along] =
            clamped(item, count / lanes).divide(b, length / lanes);
        along = along * lanes + Index::lanes(lanes);
        Index line = isAlongDepth ? across : along,
              term = isAlongDepth ? along : across;
        Index inDepth = number * tile.depth + term;
        Index inFree = clamped(corner[side] + line, product.free[side].size());
        Nums factors = product.factors(thread.values, side, inBatch, inFree,
                                       clamped(inDepth, product.depth.size()));
        if (!inDepth.isWithin(product.depth.size()))
          for (Num &factor : factors)
            factor = select(inDepth.first().emit(b) < product.depth.size(),
                            factor, factor.like(0));
        all.push_back({side, line, term, factors, isOwn});
      }
    }
    return all;
  }

  void keep(ArrayRef<Loaded> all, const Index &stage) {
    for (const Loaded &each : all)
      b.when(each.isOwn, [&] {
        tile.put(thread, shared, stage, each.side, each.line, each.term,
                 each.factors);
      });
    tile.publish(thread);
  }

  /// Runs the epilogue. The sums pass through shared memory, so that the
  /// consumers' code is emitted only once and stores are coalesced.
  void finish(ArrayRef<Num> sums) {
    Value result = product.op->getResult(0);
    Buffer room =
        thread.viewOf(shared, 0, product.plan.sumType, sumRows * sumStride);
    Strided columnsInResult = product.free[1].inResult();
    bool isAlongRow = columnsInResult.runStride() == 1;
    int64_t lanes = isAlongRow
                        ? lanesForRun(std::gcd(columnsInResult.runLength(),
                                               runLengthOf(root)))
                        : 1;
    int64_t rounds = tile.sizes[0] / sumRows, vectors = tile.sizes[1] / lanes;
    b.loop(rounds, [&](Num round) {
      thread.synchronize();
      tile.spill(
          thread, sums, [&](const Index &row, const Index &columns, Num sum) {
            auto [own, within] = row.divide(b, sumRows);
            b.when(own.emit(b) == round,
                   [&] { room.store(within * sumStride + columns, sum); });
          });
      thread.synchronize();
      thread.forEach(sumRows * vectors, [&](const Index &item) {
        auto [row, vector] = item.divide(b, isAlongRow ? vectors : sumRows);
        if (!isAlongRow)
          std::swap(row, vector);
        Num down = (corner[0] + row).emit(b) + round * sumRows,
            across = (corner[1].divide(b, lanes).first + vector).emit(b);
        int64_t rows = product.free[0].size(),
                columns = product.free[1].size() / lanes;
        b.when((down < rows) & (across < columns), [&] {
          Index index = product.batch.inResult().at(b, inBatch);
          index +=
              product.free[0].inResult().at(b, Index::variable(down, rows - 1));
          index += columnsInResult.at(b, Index::variable(across, columns - 1) *
                                                 lanes +
                                             Index::lanes(lanes));
          Element sum = room.load(b, row * sumStride + vector * lanes +
                                         Index::lanes(lanes));
          thread.values.remember(
              result, index,
              convert(sum, product.plan.sumType, elementOf(result)));
          thread.outputs.front().store(index, thread.values.at(root, index));
        });
      });
    });
  }

  Value root;
  const Contraction &product;
  const TileProduct &tile;
  Thread &thread;
  Emitter &b;
  int64_t sumRows, sumStride;
  Value shared;
  Index inBatch;
  std::array<Index, 2> corner;
};

} // namespace

int64_t partLengthOf(const Contraction &product) {
  if (product.plan.unit)
    return product.plan.unit->promote;
  return product.plan.isBlocked ? ContractionPlan::blockLength(product.planes())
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
         rp::product(Tiling::gridOf(product, *this)) < enoughBlocks)
    sizes[sizes[0] / least[0] < sizes[1] / least[1]] /= 2;
}

void emitTiledKernel(GpuKernel &kernel, Operation *contraction) {
  Contraction sum(contraction);
  std::unique_ptr<TileProduct> tile =
      TileProduct::onTensorCores(sum, kernel.chip);
  if (!tile)
    tile = TileProduct::inRegisters(sum);
  kernel.addStep(product(Tiling::gridOf(sum, *tile)), [&](Thread &thread) {
    Tiling(kernel, sum, *tile, thread).emit();
  });
}

} // namespace rp
