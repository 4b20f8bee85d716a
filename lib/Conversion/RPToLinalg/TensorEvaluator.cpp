// Reading, writing and making tensors in upstream's ops.

#include "TensorEvaluator.h"

#include "../Common/SeedOffset.h"

#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Dialect/RP/Precision.h"

#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace rp {
namespace {

/// Bitcasts `value` to another element type of the same width. arith rejects
/// unsigned types, so those use an unrealized cast, which disappears during the
/// conversion to LLVM.
Num reinterpret(Num value, Type element) {
  Emitter &b = value.emitter();
  if (value.elementType() == element)
    return value;
  if (element.isUnsignedInteger() || value.elementType().isUnsignedInteger())
    return b.wrap(UnrealizedConversionCastOp::create(
                      b, withLanesOf(element, value), value.value())
                      .getResult(0));
  return value.cast<arith::BitcastOp>(element);
}

/// One offset serves a whole call, if `--rp-seed-roundings` has numbered the op
/// and its runs. Any other op draws a new offset each time that it runs.
Value seedOffsetFor(Emitter &b, Operation *op) {
  bool isNumbered = true, isCounted = true, draws = false;
  op->walk([&](Operation *inner) {
    if (!isStochastic(inner))
      return;
    draws = true;
    isNumbered &= inner->hasAttr(siteAttrName);
    isCounted &= static_cast<bool>(getRunCount(inner));
  });
  if (!draws)
    return {};
  Operation *module = SymbolTable::getNearestSymbolTable(op),
            *parent = op->getParentOp();
  while (isa<scf::IfOp, scf::IndexSwitchOp>(parent) ||
         (isCounted && isa<scf::WhileOp>(parent)) || isControlFlow(parent))
    parent = parent->getParentOp();
  auto function = dyn_cast<FunctionOpInterface>(parent);
  if (!isNumbered || !function || !function.getFunctionBody().hasOneBlock())
    return drawSeedOffset(b, module);
  return getCallsSeedOffset(function);
}

} // namespace

Element TensorEvaluator::unpack(Value value) {
  Type type = elementOf(value);
  if (isComplex(type))
    return {b.wrap(complex::ReOp::create(b, value)),
            b.wrap(complex::ImOp::create(b, value))};
  if (type.isF32() || type.isF64())
    return b.wrap(value);
  return fromBits(reinterpret(b.wrap(value), b.getIntegerType(bitsOf(type))),
                  type);
}

Value TensorEvaluator::pack(const Element &element, Type type) {
  if (isComplex(type))
    return complex::CreateOp::create(b, type, element.value.value(),
                                     element.imaginary.value());
  if (type.isF32() || type.isF64())
    return element.value.value();
  return reinterpret(toBits(element, type), type).value();
}

Value TensorEvaluator::asIndex(Num position) {
  return position.cast<arith::IndexCastOp>(b.getIndexType()).value();
}

Nums TensorEvaluator::sizesOf(Value tensor) {
  Nums sizes;
  for (auto [dim, size] : llvm::enumerate(shapeOf(tensor)))
    sizes.push_back(ShapedType::isStatic(size)
                        ? b.integer(size)
                        : b.wrap(tensor::DimOp::create(
                                     b, tensor, static_cast<int64_t>(dim)))
                              .cast<arith::IndexCastOp>(b.getI64Type()));
  return sizes;
}

Element TensorEvaluator::extract(Value tensor, ArrayRef<Num> coordinates) {
  return unpack(tensor::ExtractOp::create(
      b, tensor,
      llvm::map_to_vector(coordinates, [&](Num x) { return asIndex(x); })));
}

Values TensorEvaluator::indicesOf(Value tensor, const Index &index) {
  return llvm::map_to_vector<2>(
      delinearize(b, index, shapeOf(tensor)),
      [&](const Index &x) { return asIndex(x.emit(b)); });
}

Element TensorEvaluator::read(Value tensor, const Index &index) {
  return unpack(tensor::ExtractOp::create(b, tensor, indicesOf(tensor, index)));
}

Value TensorEvaluator::write(Value tensor, const Index &index,
                             const Element &element) {
  Value scalar = pack(element, elementOf(tensor));
  return tensor::InsertOp::create(b, scalar, tensor, indicesOf(tensor, index));
}

Value TensorEvaluator::empty(Type tensor, ArrayRef<Num> sizes) {
  Values dynamic;
  for (auto [known, size] :
       llvm::zip(cast<ShapedType>(tensor).getShape(), sizes))
    if (ShapedType::isDynamic(known))
      dynamic.push_back(asIndex(size));
  return tensor::EmptyOp::create(b, tensor, dynamic);
}

Value TensorEvaluator::constant(DenseElementsAttr values) {
  Type element = values.getElementType();
  if (!element.isUnsignedInteger())
    return b.constant(values).value();
  Value signless = constant(values.bitcast(b.getIntegerType(bitsOf(element))));
  return generate(
      values.getType(), {},
      [](ArrayRef<Num>, ArrayRef<Element> in) { return Elements(in); },
      signless, b.getMultiDimIdentityMap(rankOf(signless)))[0];
}

Values TensorEvaluator::generate(TypeRange types, ArrayRef<Num> sizes,
                                 Body body, ValueRange inputs,
                                 ArrayRef<AffineMap> maps) {
  int64_t rank = cast<ShapedType>(types.front()).getRank();
  Values outputs;
  for (Type type : types)
    outputs.push_back(empty(type, sizes));
  SmallVector<AffineMap> all(maps);
  all.append(types.size(), b.getMultiDimIdentityMap(rank));
  auto generic = linalg::GenericOp::create(
      b, types, inputs, outputs, all,
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [](OpBuilder &, Location, ValueRange) {});

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(generic.getBody());
  Nums coordinates;
  for (int64_t dim = 0; dim < rank; ++dim)
    coordinates.push_back(b.wrap(linalg::IndexOp::create(b, dim))
                              .cast<arith::IndexCastOp>(b.getI64Type()));
  Elements elements;
  for (Value argument : generic.getRegionInputArgs())
    elements.push_back(unpack(argument));
  Values results;
  for (auto [element, output] :
       llvm::zip_equal(body(coordinates, elements), outputs))
    results.push_back(pack(element, elementOf(output)));
  linalg::YieldOp::create(b, results);
  return generic.getResults();
}

Values TensorEvaluator::generate(TypeRange types,
                                 function_ref<Elements(const Index &)> body) {
  ArrayRef<int64_t> shape = cast<ShapedType>(types.front()).getShape();
  return generate(types, {}, [&](ArrayRef<Num> counters, ArrayRef<Element>) {
    return body(linearize(b, asCoordinates(counters, shape), shape));
  });
}

Values TensorEvaluator::evaluate() {
  return generate(op->getResultTypes(), [&](const Index &index) {
    return llvm::map_to_vector<2>(
        op->getResults(), [&](Value result) { return at(result, index); });
  });
}

Element TensorEvaluator::compute(ArrayRef<Element> operands,
                                 const Index &position) {
  auto rounding = dyn_cast<RoundOp>(op);
  return rounding ? round(rounding, flatten(operands), position)
                  : emitPointwise(op, operands);
}

Value TensorEvaluator::map(ValueRange operands, Type result) {
  int64_t rank = cast<ShapedType>(result).getRank();
  SmallVector<AffineMap> maps;
  Nums sizes;
  for (Value operand : operands) {
    maps.push_back(rankOf(operand) == 0
                       ? AffineMap::get(rank, 0, b.getContext())
                       : b.getMultiDimIdentityMap(rank));
    if (sizes.empty())
      sizes = sizesOf(operand);
  }
  return generate(
      result, sizes,
      [&](ArrayRef<Num> coordinates, ArrayRef<Element> elements) {
        return Elements{
            compute(elements, Index::variable(positionOf(b, coordinates, sizes),
                                              maxElements))};
      },
      operands, maps)[0];
}

std::optional<Element> TensorEvaluator::load(Value tensor, const Index &index) {
  if (Operation *maker = tensor.getDefiningOp(); maker && op->isAncestor(maker))
    return std::nullopt;
  if (SplatElementsAttr splat; matchPattern(tensor, m_Constant(&splat)))
    return constantElement(b, splat.getSplatValue<Attribute>(),
                           elementOf(tensor));
  return read(tensor, index);
}

Element TensorEvaluator::loadConstant(DenseElementsAttr values,
                                      const Index &index) {
  return read(constant(values), index);
}

Num positionOf(Emitter &b, ArrayRef<Num> coordinates, ArrayRef<Num> sizes) {
  Num position = b.integer(0);
  for (auto [coordinate, size] : llvm::zip_equal(coordinates, sizes))
    position = position * size + coordinate;
  return position;
}

void replaceWithEmitted(Operation *op,
                        function_ref<Values(TensorEvaluator &)> build) {
  Block emitted;
  Emitter b(op->getLoc(), emitted);
  TensorEvaluator values(b, op);
  values.seedOffset = b.wrap(seedOffsetFor(b, op));
  op->replaceAllUsesWith(build(values));
  eraseUnused(emitted);
  op->getBlock()->getOperations().splice(op->getIterator(),
                                         emitted.getOperations());
  op->erase();
}

} // namespace rp
