// --rp-quantize: turns roundings with a scale into codes and scales, and gives
// those to the contractions that ask for them.

#include "MovedCodes.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Sites/ScaleGroups.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

#include <map>

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_QUANTIZEPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// Whether both operands of `op` are scaled, and it will sum their codes.
bool willTakeCodes(Operation *op) {
  return isContraction(op) && !hasScales(op) && !getAccumulator(op) &&
         (hasMark(op, mark::takesCodes) || awaitsUnit(op)) &&
         llvm::all_of(op->getOpOperands().take_front(2), [](OpOperand &use) {
           Operation *source = MovedOperand(use).source;
           auto round = dyn_cast_if_present<RoundOp>(source);
           return round ? round.hasBlockFormat()
                        : isa_and_present<DequantizeOp>(source);
         });
}

/// A fixed scale is the same in any group. But if a NaN is kept in the scale,
/// it must reach only the results that it would have reached anyway.
Dims groupsOfFixedScale(const Format &format, OpOperand &use) {
  Dims groups(shapeOf(use.get()));
  Operation *user = use.getOwner();
  if (!keepsNanInScale(format))
    return groups;
  Dims apart = sequence(std::ssize(groups));
  auto convolution = dyn_cast<ConvolutionOp>(user);
  if (willTakeCodes(user) ||
      (isContraction(user) && !convolution && awaitsUnit(user))) {
    ConvDimensionsAttr dims =
        convolution ? convolution.getDimensionNumbers() : nullptr;
    unsigned side = use.getOperandNumber();
    apart = convolution
                ? Dims{side ? dims.getKernel()[1] : dims.getInput()[0]}
                : otherDims(std::ssize(groups), summedDimsOf(user, side));
  }
  for (int64_t dim : apart)
    groups[dim] = 1;
  return groups;
}

Dims groupsFor(RoundOp op, OpOperand &use) {
  const Format format = *op.getStaticFormat();
  if (format.scale.isFixed() && format.scaling != Scaling::NVFP4)
    return groupsOfFixedScale(format, use);
  IntegerAttr axis = op.getAxisAttr();
  Dims groups = groupExtents(
      format, use, axis ? std::optional(axis.getInt()) : std::nullopt);
  Sizes sizes(op);
  for (auto [extent, size] : llvm::zip(groups, shapeOf(op))) {
    if (extent > size && sizes.isSymbolic(size))
      sizes.require(sizes.expressionOf(size), 1, extent);
    extent = std::min(extent, size);
  }
  return groups;
}

/// A transposed tensor is quantized before the transpose, in memory order,
/// unless its random bits depend on the elements' positions.
Value buildQuantized(RoundOp op, Dims groups) {
  TensorBuilder b(op);
  Value x = op.getOperand();
  auto transpose =
      op.mayBeStochastic() ? nullptr : x.getDefiningOp<TransposeOp>();
  if (transpose) {
    x = transpose.getOperand();
    for (auto [dim, extent] :
         llvm::zip(transpose.getPermutation(), Dims(groups)))
      groups[dim] = extent;
  }
  auto quantize = QuantizeOp::create(b, x, *op.getStaticFormat(), groups);
  quantize.getParametersMutable().assign(op.getParameters());
  quantize.setSeedAttr(op.getSeedAttr());
  quantize.setSiteAttr(op.getSiteAttr());
  Value y = Quantized::of(quantize).dequantize(b, elementOf(op));
  return transpose ? b.make<TransposeOp>(y, transpose.getPermutation()) : y;
}

/// Erases the unused ops that compute `values`, and so on for their operands.
void eraseIfUnused(ArrayRef<Value> values) {
  SetVector<Operation *> pending;
  auto add = [&](ValueRange some) {
    for (Value x : some)
      if (Operation *op = x.getDefiningOp())
        pending.insert(op);
  };
  add(values);
  while (!pending.empty())
    if (Operation *op = pending.pop_back_val(); isOpTriviallyDead(op)) {
      add(op->getOperands());
      op->erase();
    }
}

void replaceWithQuantized(RoundOp op) {
  Value x = op.getOperand();
  std::map<Dims, Value> byGroups;
  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    if (countOf(op) == 0) {
      use.set(x);
      continue;
    }
    Dims groups = groupsFor(op, use);
    Value &rounded = byGroups[groups];
    if (!rounded)
      rounded = buildQuantized(op, groups);
    use.set(rounded);
  }
  op.erase();
  if (x.getDefiningOp<TransposeOp>() && x.use_empty())
    x.getDefiningOp()->erase();
}

/// Whether the offsets of a dot's operand, with these groups, can be multiplied
/// by the sums of the other operand's groups.
bool canSumOffsets(Operation *op, unsigned side, ArrayRef<int64_t> groups) {
  if (isa<ConvolutionOp>(op) || summedDimsOf(op, side).size() != 1)
    return false;
  int64_t dim = summedDimsOf(op, side)[0];
  return product(groups) == groups[dim] &&
         shapeOf(op->getOperand(side))[dim] % groups[dim] == 0;
}

/// The offsets' share of a dot: sum over groups of offset * sum(other values).
Value buildOffsetProducts(Operation *op, const Quantized &x, unsigned side,
                          const Quantized &other, Type real) {
  TensorBuilder b(op);
  int64_t length = x.groups[summedDimsOf(op, side)[0]],
          dim = summedDimsOf(op, 1 - side)[0];
  Dims shape(shapeOf(other.codes));
  shape[dim] /= length;
  shape.insert(shape.begin() + dim + 1, length);
  Value operands[2];
  operands[side] = x.offsets();
  operands[1 - side] = b.reduce(
      AddOp::getOperationName(), b.reshape(other.dequantize(b, real), shape),
      b.splat(scalarOf(real), b.getZeroAttr(real)), dim + 1);
  return b.plainContraction(op, operands[0], operands[1], real)->getResult(0);
}

/// Leaves the op as it is unless it can sum the codes of both operands.
void takeCodes(Operation *op) {
  if (hasScales(op) || getAccumulator(op) || getTensorCore(op) ||
      op->hasAttr(kernelAttrName) || !isFloat(elementOf(op->getResult(0))) ||
      ContractionPrecision::of(op).accumulator)
    return;
  MovedOperand moved[] = {MovedOperand(op->getOpOperand(0)),
                          MovedOperand(op->getOpOperand(1))};
  Quantized x[2];
  for (unsigned side : {0, 1}) {
    DequantizeOp source = moved[side].findDequantize();
    if (!source)
      return;
    x[side] = Quantized::of(source);
    if (x[side].offsets() &&
        !canSumOffsets(op, side, moved[side].move(x[side].groups)))
      return;
  }
  // Zero points are given for both operands or for neither.
  auto isFloatCoded = [&](int side) {
    return isFloat(elementOf(x[side].codes));
  };
  if ((x[0].offsets() && x[1].offsets()) ||
      (x[0].zeroPoints() && isFloatCoded(1)) ||
      (x[1].zeroPoints() && isFloatCoded(0)))
    return;

  SmallVector<Value> before(op->getOperands());
  for (unsigned side : {0, 1})
    x[side] = moved[side].move(x[side]);
  Value result = op->getResult(0), ofOffsets;
  Type element = elementOf(result),
       real = realTypeFor(
           {elementOf(x[0].scales), elementOf(x[1].scales), element});
  for (unsigned side : {0, 1})
    if (x[side].offsets()) {
      ofOffsets = buildOffsetProducts(op, x[side], side, x[1 - side], real);
      x[side].shifts = nullptr;
    }
  setScaledOperands(op, x[0], x[1]);
  if (ofOffsets) {
    TensorBuilder b(op);
    b.setInsertionPointAfter(op);
    result.setType(ofOffsets.getType());
    Value sum = b.make<AddOp>(result, ofOffsets);
    result.replaceAllUsesExcept(b.convert(sum, element), sum.getDefiningOp());
  }
  eraseIfUnused(before);
}

struct QuantizePass : impl::QuantizePassBase<QuantizePass> {
  void runOnOperation() override {
    if (failed(quantizeAll(getOperation())))
      signalPassFailure();
  }
};

} // namespace

void quantizeRoundings(ModuleOp module, ArrayRef<RoundOp> roundings) {
  for (RoundOp op : roundings)
    if (isStatic(op))
      replaceWithQuantized(op);
  SmallVector<Operation *> marked;
  module.walk([&](ContractionOpInterface op) {
    if (hasMark(op, mark::takesCodes))
      marked.push_back(op);
  });
  llvm::for_each(marked, takeCodes);
}

LogicalResult quantizeAll(ModuleOp module) {
  SmallVector<RoundOp> roundings;
  module.walk([&](RoundOp op) {
    if (op.hasBlockFormat())
      roundings.push_back(op);
  });
  for (RoundOp op : roundings)
    if (failed(requireStatic(op, "a block format")))
      return failure();
  quantizeRoundings(module, roundings);
  return success();
}

} // namespace rp
