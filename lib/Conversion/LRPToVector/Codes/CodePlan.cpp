// Chooses the instructions, the tile and the blocks of a dot of integer codes.

#include "CodePlan.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

using Method = CodeTile::Method;

/// A piece of 4-bit codes has this many terms.
constexpr int64_t mostTermsPerPiece = 2 * pieceBytes;

/// Goes back through reshapes, and through slices of whole rows that lie
/// together, such as one of a stack of experts. Adds their starts to `first`.
Value sourceOf(const Kernel &kernel, Value x, int64_t &first) {
  if (auto reshape = x.getDefiningOp<ReshapeOp>())
    return sourceOf(kernel, reshape.getOperand(), first);
  auto slice = x.getDefiningOp<SliceOp>();
  if (!slice)
    return x;
  Value whole = slice.getOperand();
  if (!kernel.extent(countOf(whole)).constant() ||
      !kernel.extent(countOf(x)).constant() || rankOf(x) < 2 ||
      shapeOf(x).back() != shapeOf(whole).back() ||
      walkOf(slice).runLength() != countOf(x) || walkOf(slice).runStride() != 1)
    return x;
  for (auto [start, stride] :
       llvm::zip(slice.getStartIndices(), stridesOf(shapeOf(whole))))
    first += start * stride;
  return sourceOf(kernel, whole, first);
}

} // namespace

CodePlan::CodePlan(Kernel &kernel, Operation *op)
    : kernel(kernel), product(op), depth(product.depth.size()) {
  // The epilogue's stores are contiguous along the second operand. So that one
  // gives the columns, unless it would leave most of a vector empty.
  constexpr int64_t fewColumns = 4;
  auto sizeOf = [&](int side) {
    return kernel.extent(product.free[side].size())
        .constant()
        .value_or(INT64_MAX);
  };
  if (sizeOf(1) <= fewColumns && sizeOf(1) < sizeOf(0))
    std::swap(rowSide, columnSide);
  rows = kernel.extent(product.free[rowSide].size());
  columns = kernel.extent(product.free[columnSide].size());
}

std::optional<CodePlan> CodePlan::choose(Kernel &kernel, Operation *op) {
  if (isa<ConvolutionOp>(op) || !multipliesBytes(op) || getInitial(op))
    return std::nullopt;
  CodePlan plan(kernel, op);
  const Contraction &product = plan.product;
  if (!product.plan.sumType.isInteger(32) ||
      !kernel.extent(plan.depth).constant() ||
      !plan.isAlongDepth(plan.rowSide) ||
      (product.scalesBlocks() && product.scaleBlock % 8 != 0))
    return std::nullopt;
  plan.chooseSource();
  plan.chooseTile();
  return plan;
}

std::optional<CodePlan> CodePlan::forOneRow() const {
  CodePlan plan = *this;
  plan.rows = 1, plan.capacity = 1;
  int64_t length = tile.termsPerVector(), &span = plan.tile.span;
  if (!tile.scales)
    span = roundUp(depth, length);
  if (rows.staticFactor() != 1 || !alongDepth ||
      std::max(span, length) % std::min(span, length) != 0)
    return std::nullopt;
  return plan;
}

bool CodePlan::isAlongDepth(int side) const {
  Strided along = product.depth.in(side);
  return along.runLength() == depth &&
         along.runStride() == contiguousStrideOf(product.op->getOperand(side));
}

void CodePlan::chooseSource() {
  Value codes = product.op->getOperand(columnSide);
  auto [least, most] = rangeOfCodes(codes);
  tile.encoding.bias = -least;
  tile.encoding.most = most - least;
  alongDepth = isAlongDepth(columnSide);
  inBytes = {product.batch, product.free[columnSide], product.depth};
  if (auto transpose = codes.getDefiningOp<TransposeOp>()) {
    Dims after = stridesOf(shapeOf(codes)),
         before = pick(stridesOf(shapeOf(transpose.getOperand())),
                       transpose.getPermutation());
    // Of the dimensions that have one stride, only the first has several
    // elements.
    for (Contraction::Axis *axis :
         {&inBytes.batch, &inBytes.free, &inBytes.depth})
      for (int64_t &own : axis->strides[columnSide])
        own = before[llvm::find(after, own) - after.begin()];
    codes = transpose.getOperand();
  }
  int64_t firstCode = 0;
  codes = sourceOf(kernel, codes, firstCode);
  Strided along = inBytes.depth.in(columnSide);
  if (!alongDepth || along.runLength() != depth || along.runStride() != 1)
    return;
  if (auto unpack = codes.getDefiningOp<UnpackOp>()) {
    const Format &format = unpack.getFormat().getValue();
    Type type = elementOf(codes);
    if ((format.bits() != 4 && format.bits() != 8) || depth % 2 != 0 ||
        firstCode % 2 != 0 ||
        kernel.extent(shapeOf(codes).back()).staticFactor() % 2 != 0 ||
        !(isFloat(type) ? layoutOf(type) == format.layout
                        : format.integers.has_value()))
      return;
    tile.encoding.bits = format.bits();
    tile.encoding.isFloat = isFloat(type);
    bytes = sourceOf(kernel, unpack.getOperand(), firstByte);
  } else if (elementOf(codes).isInteger(8)) {
    bytes = codes;
  }
  firstByte += firstCode / codesPerByte();
  Strided across = inBytes.free.in(columnSide);
  if (isa_and_present<BlockArgument>(bytes) &&
      depth % (pieceBytes * codesPerByte()) == 0 &&
      across.runLength() == product.free[columnSide].size() &&
      kernel.extent(across.runStride()).constant())
    stride = across.runStride() / codesPerByte();
}

void CodePlan::chooseTile() {
  const Target &target = kernel.backend.target;
  auto [least, most] = rangeOfCodes(product.op->getOperand(rowSide));
  bool rowsFitBytes =
      most <= INT8_MAX && !product.operands[rowSide].zeroPoints();
  int64_t narrowSteps =
      INT16_MAX / (2 * tile.encoding.most * std::max(-least, most));
  if (rowsFitBytes && target.sumsFourBytes)
    tile.method = Method::bytes;
  else if (rowsFitBytes && target.sumsTwoBytes && narrowSteps >= 2)
    tile.method = Method::bytePairs;

  // With 32 registers, the totals stay in them too.
  tile.lanes = target.lanes(32);
  tile.vectors = columns.constant().value_or(INT64_MAX) > tile.lanes ? 2 : 1;
  tile.rows = target.vectorRegisters >= 32 ? 6 : 4;
  if (rows.constant().value_or(tile.rows) < tile.rows)
    tile.rows = 1;
  panels = {1, columns, 1, tile.columns()};

  // A chunk of a panel stays in the L1 cache while all the rows pass it.
  constexpr int64_t terms = 256;
  tile.scales = product.scalesBlocks();
  tile.span = tile.scales ? product.scaleBlock
                          : roundUp(evenPart(depth, terms), mostTermsPerPiece);
  tile.spans =
      roundUp(std::clamp<int64_t>(terms / tile.span, 1, spanCount()),
              mostTermsPerPiece / std::gcd(mostTermsPerPiece, tile.span));
  uint64_t together = tile.method == Method::halves ? 2 : 8;
  if (tile.method == Method::bytePairs)
    together = llvm::bit_floor(std::min<uint64_t>(narrowSteps, together));
  tile.stepsTogether =
      std::gcd<int64_t>(tile.stepsPerSpan(), static_cast<int64_t>(together));
  tile.hasZeroPoints = product.operands[columnSide].zeroPoints() != nullptr;
  tile.areDoubled = multipliesDoubledCodes(product.op);

  // With this many rows, unpacking the columns takes a few percent of the time.
  constexpr int64_t usualRows = 96, mostRecordBytes = 4 << 20;
  int64_t fitting = mostRecordBytes / (4 * tile.recordWords() * chunkCount());
  capacity = roundUp(
      std::clamp<int64_t>(
          fitting, 1, std::min(rows.constant().value_or(usualRows), usualRows)),
      tile.rows);
}

Num CodePlan::countRowShares(Emitter &b) const {
  return divideUp(rows.emit(b), capacity);
}

Num CodePlan::countPanelShares(Emitter &b) const {
  // With this many columns, laying out the rows takes a few percent too. With
  // one row that costs little, and small tasks even out the threads' speeds.
  Num usualColumns = select(rows.emit(b) > 1, b.integer(512), b.integer(128));
  Extent batches = kernel.extent(product.batch.size());
  Num one = b.integer(1),
      others = max(batches.emit(b) * countRowShares(b), one),
      wanted = kernel.tasksFor(b, batches * columns * (rows + 1) * depth),
      threads = min(wanted, b.integer(kernel.backend.target.threads)),
      shares = max(min(wanted / others, columns.emit(b) / usualColumns), one);
  shares = select(others * shares % threads == 0 | others > threads * 8, shares,
                  divideUp(shares, threads) * threads);
  return min(shares, panels.count(b));
}

} // namespace rp
