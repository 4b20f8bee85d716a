// Resolves a contraction's precision tags, algorithm and accumulator.

#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Quantization.h"

using namespace mlir;

namespace rp {
namespace {

/// An algorithm's number of pieces per operand, or 0 for an unknown one.
int piecesFor(int64_t products) {
  switch (products) {
  case 1:
    return 1;
  case 3:
    return 2;
  case 6:
  case 9:
    return 3;
  default:
    return 0;
  }
}

Attribute getAccumulate(Operation *op) {
  PlanAttr plan = getPlan(op);
  return plan ? plan.getAccumulate()
              : parseAccumulate(op->getAttr(accumulateAttrName));
}

Split splitOf(FormatAttr format, int pieces) {
  return format ? Split{format.getValue(), pieces} : Split();
}

} // namespace

LogicalResult
DotAlgorithmAttr::verify(function_ref<InFlightDiagnostic()> emitError, Type lhs,
                         Type rhs, Type accumulation, int64_t lhsCount,
                         int64_t rhsCount, int64_t products, bool) {
  for (Type type : {lhs, rhs, accumulation})
    if ((!isFloat(type) && !type.isTF32()) || isa<Float8E8M0FNUType>(type))
      return emitError() << "a dot algorithm takes signed float types, not "
                         << type;
  for (Type type : {lhs, rhs})
    if (products > 1 && !type.isBF16() && !type.isTF32())
      return emitError()
             << "a dot algorithm splits into pieces of bf16 or tf32, not "
             << type;
  int pieces = piecesFor(products);
  if (!pieces)
    return emitError() << "a dot algorithm has 1, 3, 6 or 9 products, not "
                       << products;

  for (int64_t count : {lhsCount, rhsCount})
    if (count != 1 && count != pieces)
      return emitError() << "a dot algorithm of " << products
                         << " products splits into " << pieces
                         << " components, not " << count;
  return success();
}

Type defaultSumType(Operation *op) {
  Type types[] = {elementOf(op->getOperand(0)), elementOf(op->getOperand(1)),
                  elementOf(op->getResult(0))};
  Builder b(op->getContext());
  if (multipliesDoubledCodes(op) ||
      (hasScales(op) && isInteger(types[0]) && isInteger(types[1])))
    return b.getI32Type();
  if (llvm::all_of(types, llvm::IsaPred<IntegerType>))
    return b.getIntegerType(bitsOf(types[2]) > 32 ? 64 : 32);
  bool wide = llvm::any_of(
      types, [](Type type) { return type.isF64() || bitsOf(type) == 128; });
  Type real = wide ? b.getF64Type() : b.getF32Type();
  return llvm::any_of(types, isComplex) ? ComplexType::get(real) : real;
}

Format formatOfType(Type type) {
  return Format::ofType(cast<FloatType>(type).getFloatSemantics());
}

Format Split::formatOf(int piece) const {
  Format result = *format;
  if (piece + 1 < pieces)
    result.mode = RoundingMode::TowardZero;
  return result;
}

ContractionPrecision ContractionPrecision::of(Operation *op) {
  ContractionPrecision result;
  result.sumType = defaultSumType(op);
  result.isScaled = hasScales(op);
  Split *splits[] = {&result.lhs, &result.rhs};
  Builder b(op->getContext());

  result.core = getTensorCore(op);
  if (TensorCoreAttr core = result.core; core && core.hasOperands()) {
    result.sumType = b.getF32Type();
    result.lhs.format = llvm::cantFail(Format::parse(core.getLhs()));
    result.rhs.format = llvm::cantFail(Format::parse(core.getRhs()));
    result.unit =
        core.getValue().unitFor(*result.lhs.format, *result.rhs.format);
  } else if (PlanAttr written = getPlan(op)) {
    result.sumType = written.getSumType();
    result.lhs = splitOf(written.getLhs(), written.getLhsPieces());
    result.rhs = splitOf(written.getRhs(), written.getRhsPieces());
    result.depth = written.getDepth();
  } else if (auto algorithm =
                 op->getAttrOfType<DotAlgorithmAttr>(algorithmAttrName)) {
    Type sum = algorithm.getAccumulationType();
    result.sumType = sum.isF64() ? sum : b.getF32Type();
    if (sum != result.sumType)
      result.accumulator = formatOfType(sum);
    if (isComplex(defaultSumType(op)))
      result.sumType = ComplexType::get(result.sumType);
    int64_t products = algorithm.getNumPrimitiveOperations();
    int pieces = piecesFor(products);
    result.lhs = {formatOfType(algorithm.getLhsPrecisionType()), pieces};
    result.rhs = {formatOfType(algorithm.getRhsPrecisionType()), pieces};
    result.depth = products == 9 ? 2 * pieces - 1 : pieces;
  } else if (auto tags = op->getAttrOfType<ArrayAttr>(precisionAttrName);
             tags && !isComplex(result.sumType)) {
    for (auto [tag, operand, split] :
         llvm::zip(tags, op->getOperands(), splits))
      if (elementOf(operand).isF32())
        *split = {formatOfType(b.getBF16Type()),
                  1 + static_cast<int>(cast<PrecisionAttr>(tag).getValue())};
    result.depth = std::max(result.lhs.pieces, result.rhs.pieces);
  }
  if (FormatAttr format = getAccumulator(op))
    result.accumulator = format.getValue();
  return result;
}

SmallVector<std::pair<int, int>> ContractionPrecision::products() const {
  SmallVector<std::pair<int, int>> pairs;
  for (int sum = 0; sum < depth; ++sum)
    for (int i = 0; i <= sum; ++i)
      if (i < lhs.pieces && sum - i < rhs.pieces)
        pairs.emplace_back(i, sum - i);
  return pairs;
}

TensorCoreAttr getTensorCore(Operation *op) {
  return dyn_cast_if_present<TensorCoreAttr>(getAccumulate(op));
}

bool awaitsUnit(Operation *op) {
  TensorCoreAttr core = getTensorCore(op);
  return core && !core.hasOperands();
}

FormatAttr getAccumulator(Operation *op) {
  return dyn_cast_if_present<FormatAttr>(getAccumulate(op));
}

int getSplit(Operation *op) {
  if (TensorCoreAttr core = getTensorCore(op))
    return core.getValue().split.value_or(1);
  auto text = op->getAttrOfType<StringAttr>(accumulateAttrName);
  return text ? llvm::cantFail(Accumulator::parse(text)).parts() : 1;
}

bool canResume(Operation *op) {
  if (!isa<DotGeneralOp>(op) || !isStatic(op) || getSplit(op) > 1 ||
      hasScales(op))
    return false;
  ContractionPrecision plan = ContractionPrecision::of(op);
  return plan.sumType == elementOf(op->getResult(0)) &&
         (plan.unit ? plan.unit->promote == 0
                    : plan.accumulator && !plan.accumulator->isStochastic());
}

void setAccumulator(Operation *op, const Format &format) {
  op->setAttr(accumulateAttrName, FormatAttr::get(op->getContext(), format));
}

void copyPrecision(Operation *from, Operation *to) {
  for (StringRef name :
       {precisionAttrName, algorithmAttrName, accumulateAttrName, seedAttrName,
        siteAttrName, planAttrName, sourceTagsAttrName})
    if (Attribute value = from->getAttr(name))
      to->setAttr(name, value);
}

} // namespace rp
