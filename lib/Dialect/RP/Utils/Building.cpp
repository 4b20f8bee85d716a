// Helpers for passes that build and rearrange `rp` ops.

#include "rp/Dialect/RP/Building.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Quantization.h"

using namespace mlir;

namespace rp {
namespace {

struct Marker : OpBuilder::Listener {
  explicit Marker(DictionaryAttr marks) : marks(marks) {}

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    if (takesMarks(op) && !hasMark(op, originAttrName))
      for (NamedAttribute each : marks)
        op->setDiscardableAttr(each.getName(), each.getValue());
  }

  DictionaryAttr marks;
};

} // namespace

void TensorBuilder::setMarks(DictionaryAttr marks) {
  marker = marks && !marks.empty() ? std::make_shared<Marker>(marks) : nullptr;
  setListener(marker.get());
}

Value TensorBuilder::splat(Type type, Attribute element) {
  return make<ConstantOp>(
      DenseElementsAttr::get(cast<ShapedType>(type), element));
}

Value TensorBuilder::real(Value like, double value) {
  return splat(like.getType(), getFloatAttr(elementOf(like), value));
}

Value TensorBuilder::integer(Value like, int64_t value) {
  Type element = elementOf(like);
  return splat(
      like.getType(),
      getIntegerAttr(element, APInt(64, value).sextOrTrunc(bitsOf(element))));
}

Value TensorBuilder::compare(Direction direction, Value lhs, Value rhs) {
  return make<CompareOp>(lhs, rhs, direction, OrderingAttr());
}

Value TensorBuilder::convert(Value x, Type element) {
  return elementOf(x) == element ? x
                                 : make<ConvertOp>(typeOf(x).clone(element), x);
}

Value TensorBuilder::bitcast(Value x, Type element) {
  return make<BitcastConvertOp>(typeOf(x).clone(element), x);
}

Value TensorBuilder::reshape(Value x, ArrayRef<int64_t> shape) {
  return shapeOf(x) == shape ? x : make<ReshapeOp>(typeOf(x).clone(shape), x);
}

Value TensorBuilder::broadcast(Value x, ArrayRef<int64_t> shape,
                               ArrayRef<int64_t> dims) {
  return make<BroadcastInDimOp>(typeOf(x).clone(shape), x, dims);
}

Value TensorBuilder::slice(Value x, int64_t dim, int64_t start, int64_t limit) {
  if (limit - start == shapeOf(x)[dim])
    return x;
  Dims starts(rankOf(x), 0), limits(shapeOf(x));
  starts[dim] = start;
  limits[dim] = limit;
  return make<SliceOp>(x, starts, limits, Dims(rankOf(x), 1));
}

Value TensorBuilder::padWithZeros(Value x, int64_t dim, int64_t size) {
  if (size == shapeOf(x)[dim])
    return x;
  Dims none(rankOf(x), 0), missing(none);
  missing[dim] = size - shapeOf(x)[dim];
  return make<PadOp>(x,
                     splat(scalarOf(elementOf(x)), getZeroAttr(elementOf(x))),
                     none, missing, none);
}

Value TensorBuilder::scale(Value x, std::complex<double> factor) {
  if (factor == 1.0)
    return x;
  Type element = elementOf(x);
  if (isComplex(element)) {
    Type part = cast<ComplexType>(element).getElementType();
    return make<MultiplyOp>(
        x,
        splat(x.getType(), getArrayAttr({getFloatAttr(part, factor.real()),
                                         getFloatAttr(part, factor.imag())})));
  }
  return make<MultiplyOp>(x, isFloat(element)
                                 ? real(x, factor.real())
                                 : integer(x, std::llround(factor.real())));
}

Value TensorBuilder::round(Value x, const Format &format) {
  if (format.isReducePrecision())
    return make<ReducePrecisionOp>(x, format.layout.exponentBits,
                                   format.layout.mantissaBits);
  return make<RoundOp>(x, format);
}

void TensorBuilder::addCombiner(Region &body, StringRef combiner, Type scalar) {
  InsertionGuard guard(*this);
  Block *block = createBlock(&body, {}, {scalar, scalar}, {getLoc(), getLoc()});
  Operation *combined = OpBuilder::create(getLoc(), getStringAttr(combiner),
                                          block->getArguments(), scalar);
  ReturnOp::create(*this, combined->getResults());
}

Value TensorBuilder::reduce(StringRef combiner, Value x, Value init,
                            ArrayRef<int64_t> dims) {
  auto op = ReduceOp::create(
      *this, typeOf(x).clone(pick(shapeOf(x), otherDims(rankOf(x), dims))), x,
      init, dims);
  addCombiner(op.getBody(), combiner, init.getType());
  return op.getResult(0);
}

Value TensorBuilder::reduceInOrder(StringRef combiner, Value x, Value init,
                                   int64_t axis) {
  Dims window(rankOf(x), 1), shape(shapeOf(x));
  std::swap(window[axis], shape[axis]);
  auto op = ReduceWindowOp::create(
      *this, typeOf(x).clone(shape), x, init, window, DenseI64ArrayAttr(),
      DenseIntElementsAttr(), DenseI64ArrayAttr(), DenseI64ArrayAttr());
  addCombiner(op.getBody(), combiner, init.getType());
  return op.getResult(0);
}

Value TensorBuilder::cumulate(StringRef combiner, Value x, Value init,
                              int64_t axis) {
  Dims sizes(rankOf(x), 1), padding(2 * rankOf(x), 0);
  sizes[axis] = shapeOf(x)[axis];
  padding[2 * axis] = sizes[axis] - 1;
  auto op = ReduceWindowOp::create(
      *this, x.getType(), x, init, sizes, DenseI64ArrayAttr(),
      DenseIntElementsAttr::get(
          RankedTensorType::get({rankOf(x), 2}, getI64Type()), padding),
      DenseI64ArrayAttr(), DenseI64ArrayAttr());
  addCombiner(op.getBody(), combiner, init.getType());
  return op.getResult(0);
}

Operation *TensorBuilder::plainContraction(Operation *op, Value lhs, Value rhs,
                                           Type element) {
  Operation *copy = op->clone();
  if (hasScales(copy))
    dropScales(copy);
  copy->setOperand(0, lhs);
  copy->setOperand(1, rhs);
  copy->getResult(0).setType(typeOf(op->getResult(0)).clone(element));
  copy->removeAttr(precisionAttrName);
  copy->removeAttr(algorithmAttrName);
  copy->removeAttr(sourceTagsAttrName);
  copy->removeAttr(planAttrName);
  copy->removeAttr(mark::takesCodes);
  return insert(copy);
}

Attribute getSplatElement(Value value) {
  while (isa_and_present<BroadcastInDimOp, ReshapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  SplatElementsAttr splat;
  return matchPattern(value, m_Constant(&splat))
             ? splat.getSplatValue<Attribute>()
             : Attribute();
}

FusionOp buildFusion(ArrayRef<Operation *> ops) {
  DenseSet<Operation *> members(ops.begin(), ops.end());
  SetVector<Value> inputs;
  for (Operation *op : ops) {
    inputs.insert_range(op->getOperands());
    getUsedValuesDefinedAbove(op->getRegions(), inputs);
  }
  inputs.remove_if(
      [&](Value input) { return members.contains(input.getDefiningOp()); });

  TensorBuilder b(ops.back());
  auto fusion =
      FusionOp::create(b, ops.back()->getResultTypes(), inputs.getArrayRef());
  Block *body = b.createBlock(&fusion.getBody());
  IRMapping mapping;
  for (Value input : inputs)
    mapping.map(input, body->addArgument(input.getType(), input.getLoc()));
  for (Operation *op : ops)
    b.clone(*op, mapping);
  ReturnOp::create(b, body->back().getResults());
  return fusion;
}

bool capturesValues(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  return !captured.empty();
}

bool isInScalarRegion(Operation *op) {
  Operation *parent = op ? op->getParentOp() : nullptr;
  return parent &&
         (isa<ScalarRegionOpInterface>(parent) || isInScalarRegion(parent));
}

WhileOp rebuildWhile(OpBuilder &builder, WhileOp loop, ValueRange inputs) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(loop);
  auto rebuilt =
      WhileOp::create(builder, loop.getLoc(), inputs.getTypes(), inputs);
  rebuilt->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
  rebuilt.getCond().takeBody(loop.getCond());
  rebuilt.getBody().takeBody(loop.getBody());
  return rebuilt;
}

} // namespace rp
