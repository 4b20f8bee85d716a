// Builds one part of a tensor, such as a tile of attention's scores, from parts
// of the tensors that it is computed from.

#include "rp/Transforms/Parts.h"

using namespace mlir;

namespace rp {
namespace {

/// Bounds the recursion, and the work that each part repeats.
constexpr int mostExtraCopies = 256;

/// Fits the attributes that repeat a shape to the copy's operands.
void adaptAttributes(Operation *op, Operation *copy) {
  if (auto slice = dyn_cast<SliceOp>(copy)) {
    Dims limits(slice.getLimitIndices());
    for (auto [limit, before, after] : llvm::zip(
             limits, shapeOf(op->getOperand(0)), shapeOf(slice.getOperand())))
      limit = before == after ? limit : after;
    slice.setLimitIndices(limits);
  }
  for (auto [name, side] :
       {std::pair{"groups", 0}, {"lhs_groups", 0}, {"rhs_groups", 1}})
    if (auto given = copy->getAttrOfType<DenseI64ArrayAttr>(name)) {
      Dims groups(given.asArrayRef());
      for (auto [group, before, after] :
           llvm::zip(groups, shapeOf(op->getOperand(side)),
                     shapeOf(copy->getOperand(side))))
        group = group >= before ? after : std::min(group, after);
      copy->setAttr(name, DenseI64ArrayAttr::get(op->getContext(), groups));
    }
}

} // namespace

AxisBlocks AxisBlocks::of(Sizes &sizes, int64_t extent, int64_t most) {
  constexpr int64_t multiple = 16;
  int64_t count = sizes.divideUp(extent, most),
          size = sizes.divideUp(extent, count);
  if (count > 1 && !sizes.isSymbolic(size))
    size = llvm::divideCeilSigned(size, multiple) * multiple;
  return {count, size, extent};
}

AxisSpan AxisBlocks::at(TensorBuilder &b, Value number) const {
  Value length = buildSize(b, size),
        last = b.make<SubtractOp>(buildSize(b, extent), length);
  return {b.make<MinimumOp>(b.make<MultiplyOp>(number, length), last), size,
          extent};
}

const AxisSpan *Parts::spanOf(const Digit &digit) const {
  const std::optional<AxisSpan> &span = spans[static_cast<size_t>(digit.axis)];
  return span && digit.weight > 0 ? &*span : nullptr;
}

int64_t Parts::sizeOf(const Digit &digit) const {
  const AxisSpan *span = spanOf(digit);
  if (!span)
    return digit.extent;
  if (span->size == 1)
    return 1;
  if (int64_t reach = digit.weight * digit.extent; reach < span->extent)
    return span->alignment % reach == 0 ? digit.extent : 0;
  return span->alignment % digit.weight == 0 ? span->size / digit.weight : 0;
}

std::optional<Dims> Parts::shapeOfPart(Value x, const Digits &digits) const {
  Dims shape(shapeOf(x));
  Digits cut;
  for (const Digit &digit : digits.list())
    if (spanOf(digit))
      cut.add(digit);
  auto inDims = cut.byDimension(shape);
  if (!inDims)
    return std::nullopt;
  for (auto [size, own] : llvm::zip(shape, *inDims))
    for (const Digit &digit : own)
      size = size / digit.extent * sizeOf(digit);
  return llvm::is_contained(shape, 0) ? std::nullopt : std::optional(shape);
}

Parts::Box Parts::boxOf(Value x, const Digits &digits) {
  Box box;
  box.dims = exposeDigits(
      llvm::filter_to_vector(digits.list(),
                             [&](const Digit &digit) { return spanOf(digit); }),
      countOf(x));
  for (const Digit &digit : box.dims) {
    const AxisSpan *span = spanOf(digit);
    Value start = span ? span->start : buildSize(b, 0);
    if (span && digit.weight > 1)
      start = b.make<DivideOp>(start, buildSize(b, digit.weight));
    if (span && digit.weight * digit.extent < span->extent)
      start = b.make<RemainderOp>(start, buildSize(b, digit.extent));
    box.shape.push_back(digit.extent);
    box.sizes.push_back(sizeOf(digit));
    box.starts.push_back(start);
  }
  return box;
}

Value Parts::cutOut(Value x, const Digits &digits, ArrayRef<int64_t> shape) {
  Box box = boxOf(x, digits);
  x = b.reshape(x, box.shape);
  for (auto [number, digit] : llvm::enumerate(box.dims)) {
    if (const AxisSpan *span = spanOf(digit); !span || !span->mayOverrun)
      continue;
    auto dim = static_cast<int64_t>(number);
    auto type = RankedTensorType::get({box.sizes[dim]}, b.getI64Type());
    // A gather clamps each of its indices.
    Value places =
        b.make<AddOp>(b.make<IotaOp>(type, 0),
                      b.broadcast(box.starts[dim], type.getShape(), {}));
    Dims window(shapeOf(x));
    window[dim] = 1;
    x = b.make<GatherOp>(
        x, places,
        GatherDimensionsAttr::get(b.getContext(), otherDims(rankOf(x), dim),
                                  dim, {}, {}, dim, /*indexVectorDim=*/1),
        window, BoolAttr());
    box.starts[dim] = buildSize(b, 0);
  }
  if (shapeOf(x) != ArrayRef(box.sizes))
    x = b.make<DynamicSliceOp>(typeOf(x).clone(box.sizes), x, box.starts,
                               box.sizes);
  return b.reshape(x, shape);
}

Value Parts::place(Value whole, const Digits &digits, Value part) {
  Box box = boxOf(whole, digits);
  Value exposed = b.reshape(whole, box.shape);
  return b.reshape(b.make<DynamicUpdateSliceOp>(exposed.getType(), exposed,
                                                b.reshape(part, box.sizes),
                                                box.starts),
                   shapeOf(whole));
}

Value Parts::cutIota(IotaOp op, const Digits &digits, ArrayRef<int64_t> shape) {
  auto dim = static_cast<int64_t>(op.getIotaDimension());
  Value line = b.make<IotaOp>(typeOf(op).clone({shapeOf(op)[dim]}), 0),
        whole = b.broadcast(line, shapeOf(op), dim);
  std::optional<Digits> own =
      carry(whole.getDefiningOp(), theResult, 0, digits);
  whole.getDefiningOp()->erase();
  return own ? b.broadcast(cutOut(line, *own, shape[dim]), shape, dim)
             : nullptr;
}

Value Parts::copy(Operation *op, const Digits &digits,
                  ArrayRef<int64_t> shape) {
  // The result of a reduction does not say where its operands' axes lie.
  unsigned source = theResult;
  const Digits *given = &digits;
  if (ofReduced && (isContraction(op) || isa<ReduceOp>(op)))
    for (OpOperand &use : op->getOpOperands())
      if (auto found = ofReduced->find(use.get()); found != ofReduced->end()) {
        source = use.getOperandNumber();
        given = &found->second;
      }
  if (source != theResult && carry(op, source, theResult, *given) != digits)
    return nullptr;
  SmallVector<Digits> all;
  for (OpOperand &use : op->getOpOperands()) {
    std::optional<Digits> own =
        carry(op, source, use.getOperandNumber(), *given);
    if (!own || !shapeOfPart(use.get(), *own))
      return nullptr;
    all.push_back(*own);
  }
  SmallVector<Value> operands;
  for (auto [operand, own] : llvm::zip(op->getOperands(), all))
    if (!operands.emplace_back(of(operand, own)))
      return nullptr;
  Operation *copied = b.clone(*op);
  copied->setOperands(operands);
  copied->getResult(0).setType(typeOf(op->getResult(0)).clone(shape));
  adaptAttributes(op, copied);
  return copied->getResult(0);
}

Value Parts::make(Value x, const Digits &digits) {
  Operation *op = x.getDefiningOp();
  bool isInner = inner && inner->contains(op);
  std::optional<Dims> shape = shapeOfPart(x, digits);
  if (!shape)
    return nullptr;
  if (Attribute element = getSplatElement(x))
    return b.splat(typeOf(x).clone(*shape), element);
  bool isMatrix = digits.extentOf(ScoreAxis::Rows) > 1 &&
                  digits.extentOf(ScoreAxis::Columns) > 1,
       isWhole = llvm::none_of(
           digits.list(), [&](const Digit &digit) { return spanOf(digit); });
  if (isWhole && !isInner)
    return x;
  Value part;
  if (auto iota = dyn_cast_if_present<IotaOp>(op))
    part = cutIota(iota, digits, *shape);
  else if (op && op->getNumResults() == 1 && isMemoryEffectFree(op) &&
           (isInner || ((isView(op) || isa<DequantizeOp>(op) ||
                         (isMatrix && isPointwise(op)) ||
                         (isWorthCopying && isWorthCopying(op))) &&
                        ++extraCopies < mostExtraCopies)))
    part = copy(op, digits, *shape);
  return part || isInner ? part : cutOut(x, digits, *shape);
}

Value Parts::of(Value x, const Digits &digits) {
  for (const auto &[known, part] : made[x])
    if (known == digits)
      return part;
  Value part = make(x, digits);
  assume(x, digits, part);
  return part;
}

} // namespace rp
