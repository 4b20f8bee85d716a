// Reads the operands of a GPU's tile, through their producers and roundings.

#include "TileReader.h"

#include <numeric>

using namespace mlir;

namespace rp {

Dims TileReader::gridOf(const Contraction &product, const TileProduct &tile) {
  return {product.batch.size(),
          llvm::divideCeilSigned(product.free[0].size(), tile.sizes[0]),
          llvm::divideCeilSigned(product.free[1].size(), tile.sizes[1])};
}

TileReader::TileReader(const Contraction &product, const TileProduct &tile,
                       Thread &thread)
    : blocksInTile(product.scalesBlocks()
                       ? llvm::divideCeilSigned(tile.depth, product.scaleBlock)
                       : 0),
      product(product), tile(tile), thread(thread), b(thread.b) {
  Coordinates place = delinearize(b, thread.block, gridOf(product, tile));
  inBatch = place[0];
  corner = {place[1] * tile.sizes[0], place[2] * tile.sizes[1]};
}

Index TileReader::clamped(const Index &index, int64_t size) const {
  if (index.isWithin(size))
    return index;
  int64_t lanes = index.laneCount(), last = size / lanes - 1;
  Num vector = index.first().divide(b, lanes).first.emit(b);
  return Index::variable(min(vector, vector.like(last)), last) * lanes +
         Index::lanes(lanes);
}

void TileReader::forOwnItems(int64_t count, int64_t length,
                             function_ref<void(Index, Index, Num)> use) const {
  for (int64_t first = 0; first < count; first += threadsPerBlock) {
    Index item = thread.number + first;
    auto [row, column] = clamped(item, count).divide(b, length);
    use(row, column,
        item.isWithin(count) ? b.boolean(true) : item.emit(b) < count);
  }
}

TileReader::Loaded TileReader::load(const Index &number) const {
  Loaded all;
  for (int side : {0, 1}) {
    loadFactors(side, number * tile.depth, all.factors);
    if (blocksInTile)
      loadScales(side, number * tile.depth, all.scales);
  }
  return all;
}

Index TileReader::inFree(int side, const Index &line) const {
  return clamped(corner[side] + line, product.free[side].size());
}

void TileReader::loadFactors(int side, const Index &first,
                             std::vector<Piece> &all) const {
  // Neighbouring threads read neighbouring elements.
  Value operand = product.op->getOperand(side);
  int64_t contiguous = std::max<int64_t>(contiguousStrideOf(operand), 1),
          lines = tile.sizes[side], terms = product.depth.size();
  bool isAlongDepth = product.free[side].innermost(side).second != contiguous;
  auto [run, stride] =
      (isAlongDepth ? product.depth : product.free[side]).innermost(side);
  int64_t length = isAlongDepth ? tile.depth : lines,
          count = lines * tile.depth,
          common = std::gcd(std::gcd(run, length), runLengthOf(operand)),
          lanes = std::gcd(common, isAlongDepth ? tile.lanes : threadLanes);
  while (lanes > 1 && count < lanes * threadsPerBlock)
    lanes /= 2;
  if (stride != 1 || product.isPatches(side) || lanes < threadLanes)
    lanes = 1;
  forOwnItems(count / lanes, length / lanes,
              [&](const Index &across, Index along, Num isOwn) {
                along = along * lanes + Index::lanes(lanes);
                Index line = isAlongDepth ? across : along,
                      term = isAlongDepth ? along : across,
                      inDepth = first + term;
                Nums factors = product.factors(thread.values, side, inBatch,
                                               inFree(side, line),
                                               clamped(inDepth, terms));
                if (!inDepth.isWithin(terms))
                  for (Num &factor : factors)
                    factor = select(inDepth.first().emit(b) < terms, factor,
                                    factor.like(0));
                all.push_back({side, line, term, factors, isOwn});
              });
}

void TileReader::loadScales(int side, const Index &first,
                            std::vector<Piece> &all) const {
  forOwnItems(tile.sizes[side] * blocksInTile, blocksInTile,
              [&](const Index &line, const Index &block, Num isOwn) {
                Index inDepth = clamped(first + block * product.scaleBlock,
                                        product.depth.size());
                all.push_back({side,
                               line,
                               block,
                               {product.scalesOf(thread.values, side, inBatch,
                                                 inFree(side, line), inDepth)},
                               isOwn});
              });
}

Nums TileReader::loadSums(Value tensor) const {
  Nums sums;
  for (const TileProduct::Place &place : tile.placesOfSums(thread)) {
    Index row = product.batch.inResult().at(b, inBatch);
    row += product.free[0].inResult().at(b, inFree(0, place.row));
    Nums lanes;
    for (const Index &run : place.columns)
      for (int64_t lane = 0; lane < run.laneCount(); ++lane) {
        Index column = inFree(1, run.first() + lane);
        lanes.push_back(
            thread.values
                .at(tensor, row + product.free[1].inResult().at(b, column))
                .value);
      }
    sums.push_back(b.concatenate(lanes));
  }
  return sums;
}

} // namespace rp
