// Chooses a packed kernel's tile, packing directions and block sizes.

#include "PackedPlan.h"

#include "../Helpers.h"

#include <numeric>

using namespace mlir;

namespace rp {

/// Bounds on a task's own memory.
constexpr int64_t maxSumBytes = 1 << 20, maxPackedBytes = 512 << 10;

int64_t plannedSize(const Kernel &kernel, int64_t size) {
  constexpr int64_t usual = 128;
  Extent extent = kernel.extent(size);
  return extent.constant().value_or(std::max(extent.staticFactor(), usual));
}

int64_t PackedPlan::sizeOf(int side) const {
  return plannedSize(kernel, product.free[side].size());
}

Num PackedPlan::countRowShares(Emitter &b) const {
  return strips.evenly ? min(strips.countGroups(b), strips.count(b))
                       : divideUp(strips.count(b), stripsEach);
}

PackedPlan::PackedPlan(Kernel &kernel, Operation *op)
    : kernel(kernel), target(kernel.backend.target), product(op),
      bytes(bytesOf(product.plan.sumType)) {
  // Where the host has a kernel for bytes, it adds four terms at a time.
  if (product.scalesBlocks() ||
      !llvm::is_contained(kernel.backend.hostMultiplies, product.plan.sumType))
    product.pairTerms();
  // The epilogue's vectors run along the columns, so these should be
  // contiguous.
  auto isContiguous = [&](int side) {
    return product.free[side].inResult().runStride() == 1;
  };
  columnSide =
      product.free[1].size() == 1 || (isContiguous(0) && !isContiguous(1)) ? 0
                                                                           : 1;
  rowSide = 1 - columnSide;
  chooseDirections();
  // Panels that were laid out for another CPU are packed like any operand.
  if (product.plan.method == ContractionMethod::panels && columnSide == 1 &&
      shapeOf(op->getOperand(1)).back() == target.panelColumns())
    panels = dyn_cast<BlockArgument>(op->getOperand(1));
  if (panels)
    alongDepth[columnSide] = false;
  // If B is contiguous along the depth, packing must transpose it. With few
  // rows, swapping the operands is less work.
  if (alongDepth[columnSide] && isNarrow(rowSide)) {
    std::swap(rowSide, columnSide);
    chooseDirections();
  }
  streamsRows =
      !panels && alongDepth[rowSide] && isNarrow(columnSide) &&
      kernel.extent(product.depth.size()).constant() &&
      product.depth.size() * product.planes() * 2 * target.vectorBits / 8 <=
          2 * maxPackedBytes;
  chooseTile();
  chooseBlocks();
}

/// Whether this side fills at most two vectors, while the other side and the
/// depth are long.
bool PackedPlan::isNarrow(int side) const {
  int64_t size = product.free[side].size();
  return !product.plan.unit && size <= 2 * target.lanes(8 * bytes) &&
         product.free[1 - side].size() >= std::max<int64_t>(16 * size, 64) &&
         product.depth.size() > ContractionPlan::blockLength(product.planes());
}

void PackedPlan::chooseTile() {
  int64_t height = product.free[rowSide].size();
  // Two registers hold B and one or two hold A; an accumulator's rounding
  // needs more, and a tensor core keeps three values for each sum.
  int64_t most = product.plan.unit              ? target.vectorRegisters / 8
                 : product.plan.accumulator     ? 4
                 : target.vectorRegisters >= 32 ? 12
                                                : 6;
  int64_t perRegister = target.lanes(8 * bytes);
  // Where one vector holds all the columns, the sums need more rows.
  bool isThin = !product.plan.unit && !product.plan.accumulator &&
                perRegister >= transposeWidth && height >= 64 &&
                product.free[columnSide].size() <= perRegister;
  if (isThin)
    most = 8;
  int64_t tileRows = height < 4 * most ? evenPart(height, most) : most;
  // A panel must be at least `transposeWidth` wide.
  int64_t vectors =
      isThin   ? 1
      : panels ? 2
               : std::max<int64_t>(
                     tileRows <= std::min<int64_t>(most / 2, 2) ? 4 : 2,
                     transposeWidth / perRegister);
  skipsPacking = !product.plan.unit && !product.scalesBlocks() && !panels &&
                 !alongDepth[columnSide] && !product.isPatches(columnSide) &&
                 height <= std::min<int64_t>(2 * most, 16);
  if (skipsPacking) {
    tileRows = height;
    vectors = height <= 2 ? 4 : height <= most ? 2 : 1;
  }
  tile = {product.plan.sumType, tileRows,         vectors,
          perRegister,          product.planes(), product.plan.accumulator};
  if (product.plan.unit) {
    tile.core.emplace(product.plan);
    tile.planes = 2;
  }
  if (product.scalesBlocks()) {
    tile.scaleBlock = product.scaleBlock;
    tile.areDoubled = multipliesDoubledCodes(product.op);
    tile.hasShortBlock = product.depth.size() % tile.scaleBlock != 0;
  }
  callsHost = !skipsPacking && !tile.scaleBlock && tile.vectors == 2 &&
              tile.planes == 1 && !tile.accumulator &&
              llvm::is_contained(kernel.backend.hostMultiplies, tile.element);
  if (callsHost && !panels &&
      llvm::is_contained(kernel.backend.hostMultiplies,
                         BFloat16Type::get(tile.element.getContext())))
    product.pairBf16Terms();
  tile.hasPairs = product.termsPerStep == 2;
  lanes = skipsPacking ? tile.columns() : 2 * tile.lanes;
}

/// Vectors run along the axis on which the operand is contiguous. If the tile
/// needs the other one, the packed lines are transposed.
void PackedPlan::chooseDirections() {
  for (int side : {0, 1}) {
    int64_t contiguous = contiguousStrideOf(product.op->getOperand(side));
    auto strideOf = [&](const Contraction::Axis &axis) {
      return std::abs(axis.innermost(side).second);
    };
    bool onDepth = strideOf(product.depth) == contiguous * product.termsPerStep,
         onFree = strideOf(product.free[side]) == contiguous;
    alongDepth[side] = onDepth == onFree ? side == rowSide : onDepth;
  }
}

int64_t PackedPlan::runOf(const Contraction::Axis &axis, int side) const {
  if (int64_t line = product.lineOfPatch();
      product.isPatches(side) && &axis == &product.depth && line > 0 &&
      line <= lanes && !tile.core)
    return line;
  return product.isPatches(side) ? axis.innermost(side).first
                                 : axis.in(side).runLength();
}

/// Blocks the depth so that, where the runs allow it, the packed parts end
/// where the sum's blocks do.
void PackedPlan::chooseDepth(int64_t number, int64_t length) {
  Extent all = kernel.extent(product.depth.size()), run = kernel.extent(number),
         runs = all.wholeTimes(run);
  isAligned = runs == 1 || run.isMultipleOf(length) ||
              (run.constant() && length % number == 0);
  if (!isAligned)
    depth = Blocking::consecutive(all, run, length, lanes);
  else if (!run.constant())
    depth = {runs, run, 1, length};
  else
    depth = {runs, run,
             std::clamp<int64_t>(length / number, 1,
                                 runs.constant().value_or(length)),
             std::min(number, length)};
  sumBlock = product.plan.isBlocked ? tile.maxDepth() : 0;
  keepsPartials =
      product.plan.isBlocked && !(isAligned && length == tile.maxDepth());
}

/// Blocks the depth so that no tensor core step spans two packed parts. If the
/// runs do not allow that, they are treated as shorter runs.
void PackedPlan::chooseDepthInSteps(int64_t run, const Unit &unit) {
  int64_t size = product.depth.size(), length = tile.maxDepth();
  int64_t multiple = std::lcm(int64_t{unit.terms}, lanes);
  Extent all = kernel.extent(size);
  if (all.constant() && size <= length) {
    depth = {size / run, run, size / run, run};
  } else if (run > length && multiple <= length &&
             (run == size || run % unit.terms == 0)) {
    depth = {kernel.extent(size / run), kernel.extent(run), 1,
             length / multiple * multiple};
  } else {
    int64_t factor = kernel.extent(run).staticFactor(),
            part = std::min(factor, length);
    while (factor % part != 0 ||
           (multiple = std::lcm(int64_t{unit.terms}, part)) > length)
      --part;
    depth = {all.wholeTimes(part), part, length / multiple * multiple / part,
             part};
  }
  sumBlock =
      unit.promote < all.constant().value_or(INT64_MAX) ? unit.promote : 0;
  keepsPartials = sumBlock > 0;
}

void PackedPlan::chooseBlocks() {
  const Contraction::Axis &rowAxis = product.free[rowSide],
                          &columnAxis = product.free[columnSide];
  int64_t height = sizeOf(rowSide), width = sizeOf(columnSide);
  Extent allRows = kernel.extent(rowAxis.size()),
         allColumns = kernel.extent(columnAxis.size());
  int64_t depthRun = product.depth.size(),
          columnRun = columnAxis.inResult().runLength();
  for (int side : {0, 1})
    if (alongDepth[side])
      depthRun = std::gcd(depthRun, runOf(product.depth, side));
  if (!alongDepth[columnSide] && !panels)
    columnRun = std::gcd(columnRun, runOf(columnAxis, columnSide));

  streams = !tile.core && !tile.scaleBlock && !panels &&
            height <= 4 * tile.rows && !alongDepth[columnSide] && width >= 1024;
  if (tile.core)
    chooseDepthInSteps(depthRun, tile.core->unit);
  else if (tile.scaleBlock)
    chooseDepth(depthRun,
                std::min(tile.maxDepth(), Tile::mostBlocks * tile.scaleBlock));
  else
    chooseDepth(depthRun, !streams       ? tile.maxDepth()
                          : skipsPacking ? roundUp(height, 8)
                                         : 32);
  int64_t blockColumns =
      std::min(maxPackedBytes / (roundUp(depth.capacity(), transposeWidth) *
                                 tile.planes * bytes),
               streams ? int64_t{2048} : int64_t{512});
  int64_t blockRows =
      maxSumBytes / bytes /
      std::min(blockColumns, roundUp(columnAxis.size(), tile.columns()));

  auto [down, across] =
      cutResult(kernel,
                MatrixSizes{kernel.extent(product.batch.size()).staticFactor(),
                            height, width, 0},
                blockRows, blockColumns);

  columns = Blocking::consecutive(allColumns, kernel.extent(columnRun),
                                  allColumns.constant()
                                      ? llvm::divideCeilSigned(width, across)
                                      : blockColumns,
                                  tile.columns());
  if (!columns.length.constant())
    columns.evenly = {tile.columns(), across};
  keepsColumns = streamsRows ||
                 (!panels && !streams && !skipsPacking && depth.staticCount() &&
                  *depth.staticCount() * depth.capacity() * tile.planes *
                          paddedColumns() * bytes <=
                      maxPackedBytes);
  // Packed A takes a little over a quarter of the L2 cache, so that a power of
  // two of its padded rows fits.
  int64_t stripRows = std::max(
      target.l2CacheBytes * 5 / 16 / (tile.rowStride() * bytes), tile.rows);
  if (streamsRows)
    stripRows = tile.rows;
  stripRows = evenPart(allRows.constant() ? llvm::divideCeilSigned(height, down)
                                          : blockRows,
                       stripRows, tile.rows);
  int64_t multiple = alongDepth[rowSide] ? tile.rows : lanes;
  strips =
      alongDepth[rowSide] && allRows.constant()
          ? Blocking{1, height, 1, stripRows}
          : Blocking::consecutive(allRows,
                                  alongDepth[rowSide]
                                      ? allRows
                                      : kernel.extent(runOf(rowAxis, rowSide)),
                                  stripRows, multiple);
  stripsEach = maxSumBytes / bytes / sumStride() / stripCapacity() + 1;
  if (std::optional<int64_t> count = strips.staticCount())
    stripsEach = evenPart(
        *count, std::min(llvm::divideCeilSigned(*count, down), stripsEach));
  else if (strips.runs == 1)
    strips.evenly = {multiple, down, stripsEach};

  // The panel layout requires every vector of a line to fall within one panel.
  inPanels = alongDepth[columnSide] || tile.planes > 1 ||
             columns.runsPerBlock == 1 || columns.chunk % lanes == 0;
  int64_t step = tile.planes * tile.columns();
  layout =
      inPanels
          ? PanelLayout{(roundUp(depth.capacity(), transposeWidth) + 1) * step,
                        step}
          : PanelLayout{tile.columns(), sumStride()};
  if (panels)
    layout = {product.depth.size() * step, step};
}

std::pair<int64_t, int64_t> cutResult(const Kernel &kernel,
                                      const MatrixSizes &size, int64_t mostRows,
                                      int64_t mostColumns) {
  // A smaller block would spend too much of its time packing.
  constexpr int64_t leastSplitBlock = int64_t{512} * 768;
  int64_t down = llvm::divideCeilSigned(size.rows, mostRows),
          across = llvm::divideCeilSigned(size.columns, mostColumns);
  auto tasks = [&] { return size.batches * down * across; };
  auto cutLongerSide = [&] {
    ++(size.rows / down >= size.columns / across ? down : across);
  };
  int64_t wanted = std::min(kernel.backend.target.threads,
                            kernel.tasksFor(kernel.estimateOperations() / 4));
  // Large blocks are cut further, so that a faster thread can take more.
  while (wanted > 1 && tasks() < 4 * wanted &&
         size.rows / down * (size.columns / across) >= 2 * leastSplitBlock)
    cutLongerSide();
  while (tasks() % wanted != 0 && tasks() < 8 * wanted)
    cutLongerSide();
  return {down, across};
}

} // namespace rp
