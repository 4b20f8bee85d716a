// The type rules and folds of the ops that move elements.

#include "Check.h"

#include "rp/Dialect/RP/Sizes.h"

using namespace mlir;

namespace rp {
namespace {

/// Moving the elements of a splat gives another splat.
OpFoldResult foldSplat(Attribute operand, ShapedType type) {
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(operand))
    return splat.resizeSplat(type);
  return {};
}

LogicalResult infersStated(const Check &check, SmallVectorImpl<Type> &results,
                           ArrayRef<int64_t> shape, Value operand) {
  RP_REQUIRE(check.length("stated sizes", shape.size(), rankOf(operand)));
  RP_REQUIRE(check.atLeast("stated sizes", shape, 0));
  return infers(results, shape, elementOf(operand));
}

LogicalResult checkSliceSizes(const Check &check, ArrayRef<int64_t> sizes,
                              Value operand, DictionaryAttr attributes) {
  RP_REQUIRE(check.length("slice sizes", sizes.size(), rankOf(operand)));
  // The order of two stand-ins says nothing about their sizes.
  auto isSymbolic = [&](int64_t size) {
    Region *region = operand.getParentRegion();
    return statedShape(attributes) ||
           (region && Sizes(region->getParentOp()).isSymbolic(size));
  };
  for (auto [size, whole] : llvm::zip(sizes, shapeOf(operand)))
    if (size < 0 || (size > whole && !isSymbolic(size)))
      return check.fail("has a slice of shape ", listed(sizes),
                        ", which does not fit the operand's ",
                        listed(shapeOf(operand)));
  return success();
}

LogicalResult checkStarts(const Check &check, ValueRange starts,
                          Value operand) {
  RP_REQUIRE(check.length("start indices", starts.size(), rankOf(operand)));
  for (Value start : starts)
    RP_REQUIRE(check.type("a start index", start.getType(),
                          scalarOf(elementOf(start))));
  return success();
}

} // namespace

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

LogicalResult ConstantOp::verify() {
  if (!isa<DenseElementsAttr>(getValue()))
    return emitOpError("needs its elements written out as dense<...>; they are "
                       "elided or held elsewhere");
  return success();
}

LogicalResult IotaOp::verify() {
  return Check(*this).dims("dimensions", getIotaDimensionAttr().getInt(),
                           rankOf(*this));
}

LogicalResult BroadcastInDimOp::verify() {
  Check check(*this);
  ArrayRef<int64_t> dims = getBroadcastDimensions();
  RP_REQUIRE(check.length("dimensions", dims.size(), rankOf(getOperand())));
  RP_REQUIRE(check.dims("dimensions", dims, rankOf(*this)));
  for (auto [from, to] :
       llvm::zip(shapeOf(getOperand()), pick(shapeOf(*this), dims)))
    if (from != 1 && from != to)
      return emitOpError("cannot broadcast a dimension of size ")
             << from << " to size " << to;
  return success();
}

OpFoldResult BroadcastInDimOp::fold(FoldAdaptor adaptor) {
  if (getOperand().getType() == getType() &&
      llvm::is_sorted(getBroadcastDimensions()))
    return getOperand();
  return foldSplat(adaptor.getOperand(), getType());
}

LogicalResult ReshapeOp::verify() {
  if (countOf(getOperand()) != countOf(*this))
    return emitOpError("reshapes ")
           << countOf(getOperand()) << " elements to " << countOf(*this);
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  if (getOperand().getType() == getType())
    return getOperand();
  if (auto earlier = getOperand().getDefiningOp<ReshapeOp>()) {
    setOperand(earlier.getOperand());
    return getResult();
  }
  return foldSplat(adaptor.getOperand(), getType());
}

RP_INFER(TransposeOp) {
  Value x = op.getOperand();
  RP_REQUIRE(check.length("dimensions", op.getPermutation().size(), rankOf(x)));
  RP_REQUIRE(check.dims("dimensions", op.getPermutation(), rankOf(x)));
  return infers(results, pick(shapeOf(x), op.getPermutation()), elementOf(x));
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (llvm::is_sorted(getPermutation()))
    return getOperand();
  if (auto earlier = getOperand().getDefiningOp<TransposeOp>()) {
    setPermutation(pick(earlier.getPermutation(), getPermutation()));
    setOperand(earlier.getOperand());
    return getResult();
  }
  return foldSplat(adaptor.getOperand(), getType());
}

RP_INFER(SliceOp) {
  Value x = op.getOperand();
  for (ArrayRef<int64_t> list :
       {op.getStartIndices(), op.getLimitIndices(), op.getStrides()})
    RP_REQUIRE(check.length("ranges", list.size(), rankOf(x)));
  RP_REQUIRE(check.atLeast("strides", op.getStrides(), 1));
  if (DenseI64ArrayAttr stated = statedShape(op.getAttributes()))
    return infersStated(check, results, stated, x);
  Dims shape;
  for (auto [start, limit, stride, size] :
       llvm::zip(op.getStartIndices(), op.getLimitIndices(), op.getStrides(),
                 shapeOf(x))) {
    if (start < 0 || start > limit || limit > size)
      return check.fail("takes ", start, ":", limit, " of a dimension of size ",
                        size);
    shape.push_back(llvm::divideCeilSigned(limit - start, stride));
  }
  return infers(results, shape, elementOf(x));
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  if (getOperand().getType() == getType())
    return getOperand();
  return foldSplat(adaptor.getOperand(), getType());
}

RP_INFER(ReverseOp) {
  results.push_back(op.getOperand().getType());
  return check.dims("dimensions", op.getDimensions(), rankOf(op.getOperand()));
}

RP_INFER(ConcatenateOp) {
  if (op.getInputs().empty())
    return check.fail("needs at least one input");
  ShapedType first = typeOf(op.getInputs().front());
  int64_t dim = op.getDimensionAttr().getInt(), total = 0;
  RP_REQUIRE(check.dims("dimensions", dim, first.getRank()));
  Dims shape(first.getShape());
  for (Value input : op.getInputs()) {
    if (rankOf(input) == first.getRank())
      shape[dim] = shapeOf(input)[dim];
    RP_REQUIRE(check.type("an input", input.getType(), first.clone(shape)));
    total += shape[dim];
  }
  if (DenseI64ArrayAttr stated = statedShape(op.getAttributes()))
    return infersStated(check, results, stated, op.getInputs().front());
  shape[dim] = total;
  return infers(results, shape, first.getElementType());
}

RP_INFER(PadOp) {
  Value x = op.getOperand();
  RP_REQUIRE(check.type("a padding value", op.getPaddingValue().getType(),
                        scalarOf(elementOf(x))));
  for (ArrayRef<int64_t> list :
       {op.getEdgePaddingLow(), op.getEdgePaddingHigh(),
        op.getInteriorPadding()}) {
    RP_REQUIRE(check.length("padding amounts", list.size(), rankOf(x)));
    RP_REQUIRE(check.atLeast("padding amounts", list, INT64_MIN));
  }
  RP_REQUIRE(
      check.atLeast("interior padding amounts", op.getInteriorPadding(), 0));
  if (DenseI64ArrayAttr stated = statedShape(op.getAttributes()))
    return infersStated(check, results, stated, x);
  Dims shape;
  for (auto [low, high, interior, size] :
       llvm::zip(op.getEdgePaddingLow(), op.getEdgePaddingHigh(),
                 op.getInteriorPadding(), shapeOf(x))) {
    int64_t between = 0;
    if (llvm::MulOverflow(std::max<int64_t>(size - 1, 0), interior, between))
      between = INT64_MAX;
    RP_REQUIRE(check.atLeast("interior padding totals", between, 0));
    shape.push_back(low + size + between + high);
  }
  RP_REQUIRE(check.atLeast("padded sizes", shape, 0));
  return infers(results, shape, elementOf(x));
}

OpFoldResult PadOp::fold(FoldAdaptor) {
  auto isZero = [](int64_t amount) { return amount == 0; };
  if (getOperand().getType() == getType() &&
      llvm::all_of(joined(getEdgePaddingLow(), getEdgePaddingHigh(),
                          getInteriorPadding()),
                   isZero))
    return getOperand();
  return {};
}

RP_INFER(DynamicSliceOp) {
  RP_REQUIRE(checkStarts(check, op.getStartIndices(), op.getOperand()));
  RP_REQUIRE(checkSliceSizes(check, op.getSliceSizes(), op.getOperand(),
                             op.getAttributes()));
  return infers(results, op.getSliceSizes(), elementOf(op.getOperand()));
}

RP_INFER(DynamicUpdateSliceOp) {
  Value x = op.getOperand();
  RP_REQUIRE(checkStarts(check, op.getStartIndices(), x));
  RP_REQUIRE(
      checkSliceSizes(check, shapeOf(op.getUpdate()), x, op.getAttributes()));
  results.push_back(x.getType());
  return check.type("update elements", elementOf(op.getUpdate()), elementOf(x));
}

RP_INFER(OptimizationBarrierOp) {
  llvm::append_range(results, op.getInputs().getTypes());
  return success();
}

} // namespace rp
