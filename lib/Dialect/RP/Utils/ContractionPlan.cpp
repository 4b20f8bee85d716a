// Decides how a dot or a convolution is computed, and verifies a written plan.

#include "rp/Dialect/RP/ContractionPlan.h"

using namespace mlir;

namespace rp {
namespace {

using Method = ContractionMethod;

/// Whether the op is a convolution whose sums are short or share few operands.
bool isThinConvolution(Operation *op) {
  MatrixSizes size = MatrixSizes::of(op);
  return isa<ConvolutionOp>(op) &&
         (size.depth < 4 || (size.batches > 1 && size.columns < 4));
}

/// Whether there are too few rows, columns or terms to fill a register tile.
bool isSmall(Operation *op) {
  MatrixSizes size = MatrixSizes::of(op);
  return isThinConvolution(op) || std::max(size.rows, size.columns) < 8 ||
         size.depth < 4;
}

/// Whether the op is a matrix times a vector, summed along the matrix's rows.
bool isSummedAlongRows(Operation *op) {
  MatrixSizes size = MatrixSizes::of(op);
  if (isa<ConvolutionOp>(op) || !isStatic(op) ||
      std::min(size.rows, size.columns) != 1)
    return false;
  DotDimensionsAttr dims = getDotDimensions(op);
  int64_t batch = std::ssize(dims.getLhsBatchingDimensions());
  int64_t summed = std::ssize(dims.getLhsContractingDimensions());
  auto isInRows = [&](unsigned side, ArrayRef<int64_t> batchDims) {
    Value x = op->getOperand(side);
    return joined(batchDims, summedDimsOf(op, side)) ==
               joined(sequence(batch), sequence(summed, rankOf(x) - summed)) ||
           (batch == 0 && summed == 1 && countOf(x) == size.depth);
  };
  return isInRows(0, dims.getLhsBatchingDimensions()) &&
         isInRows(1, dims.getRhsBatchingDimensions());
}

/// Whether the op is a vector times a matrix of a few contiguous rows.
bool combinesFewRows(Operation *op) {
  constexpr int64_t mostRows = 64;
  MatrixSizes size = MatrixSizes::of(op);
  if (isa<ConvolutionOp>(op) || size.rows != 1 || size.depth > mostRows)
    return false;
  DotDimensionsAttr dims = getDotDimensions(op);
  int64_t rank = rankOf(op->getOperand(1));
  return llvm::is_contained(otherDims(rank, dims.getRhsBatchingDimensions(),
                                      dims.getRhsContractingDimensions()),
                            rank - 1);
}

bool canPack(Operation *op, const ContractionPrecision &precision) {
  // A stochastic sum needs each result's position, which is not available in a
  // register tile.
  return !isSmall(op) && !llvm::is_contained(shapeOf(op->getResult(0)), 0) &&
         !isComplex(precision.sumType) &&
         !(precision.accumulator && precision.accumulator->isStochastic());
}

bool isPlainF32Dot(Operation *op, const ContractionPrecision &precision) {
  return !isa<ConvolutionOp>(op) && precision.isPlain() &&
         precision.sumType.isF32() && elementOf(op->getOperand(1)).isF32();
}

bool isPlainFloat(const ContractionPrecision &precision) {
  return isFloat(precision.sumType) && precision.isPlain();
}

Method chooseMethod(Operation *op, const ContractionPrecision &precision) {
  MatrixSizes size = MatrixSizes::of(op);
  if (isComplex(precision.sumType) && std::min(size.rows, size.columns) >= 8)
    return Method::real_parts;
  if (isPlainFloat(precision) && isInnerProduct(op))
    return Method::reduction;
  // Matrix-vector and vector-matrix products read each matrix element once, so
  // packing would only add a copy.
  if (!canPack(op, precision) || (!precision.unit && combinesFewRows(op)))
    return Method::direct;
  // Code generated for the exact shape runs many tiny products three times as
  // fast as the runtime's kernel.
  bool isTinyBatch =
      size.batches >= 64 && std::max(size.rows, size.columns) < 32;
  return isPlainF32Dot(op, precision) && !isTinyBatch ? Method::gemm
                                                      : Method::packed;
}

/// Whether a kernel can compute the op by `method`, even if another is faster.
bool allows(Method method, Operation *op,
            const ContractionPrecision &precision) {
  switch (method) {
  case Method::direct:
    return true;
  case Method::packed:
    return canPack(op, precision);
  case Method::gemm:
    return canPack(op, precision) && isPlainF32Dot(op, precision);
  case Method::panels:
    return allows(Method::gemm, op, precision) &&
           rankOf(op->getOperand(1)) == 3 &&
           getDotDimensions(op).getRhsBatchingDimensions().empty() &&
           summedDimsOf(op, 1) == ArrayRef<int64_t>{1};
  case Method::reduction:
    return isPlainFloat(precision) && isSummedAlongRows(op);
  case Method::real_parts:
    return method == chooseMethod(op, precision);
  }
  llvm_unreachable("unknown method");
}

bool isPacked(Method method) {
  return llvm::is_contained({Method::packed, Method::gemm, Method::panels},
                            method);
}

/// Leading pieces add up exactly, so one multiply-add can replace all the
/// products of a piece: a0 b0 + a0 b1 = a0 (b0 + b1). An accumulator format
/// rounds after each product, so its products are not merged.
SmallVector<std::array<ContractionPlan::Pieces, 2>>
planesOf(const ContractionPrecision &precision) {
  using Pieces = ContractionPlan::Pieces;
  SmallVector<std::array<Pieces, 2>> planes;
  if (precision.accumulator) {
    for (auto [i, j] : precision.products())
      planes.push_back({Pieces{i, i + 1}, Pieces{j, j + 1}});
    return planes;
  }
  for (int i = 0; i < precision.lhs.pieces; ++i) {
    Pieces partners{0, std::min(precision.rhs.pieces, precision.depth - i)};
    if (!planes.empty() && planes.back()[1] == partners)
      ++planes.back()[0].second;
    else
      planes.push_back({Pieces{i, i + 1}, partners});
  }
  return planes;
}

Dims summedRolesOf(ConvolutionOp op, const ContractionPrecision &precision) {
  int64_t rank = rankOf(op.getLhs());
  Dims spatial = sequence(rank - 2, 2);
  // With an accumulator, the order of the terms must not depend on the layout.
  bool featureLast = precision.accumulator || precision.core ||
                     op.getDimensionNumbers().getInput()[1] == rank - 1;
  return featureLast ? joined(spatial, 0) : joined(0, spatial);
}

/// Refuses a precision that no tags, algorithm and accumulator could give for
/// the op's element types.
LogicalResult verifyTypes(const ContractionPrecision &precision,
                          Operation *op) {
  Type usual = defaultSumType(op), sum = precision.sumType;
  if (isComplex(usual) &&
      (precision.depth > 1 || precision.accumulator || precision.core))
    return op->emitOpError("is complex, so its plan can have neither several "
                           "pieces nor 'accumulate'");
  for (auto [operand, split] : llvm::zip(
           op->getOperands(), std::array{&precision.lhs, &precision.rhs})) {
    Type element = elementOf(operand);
    if ((split->format || precision.accumulator) && isa<IntegerType>(element))
      return op->emitOpError("has a plan with a format, which needs float "
                             "operands, but has an operand of ")
             << element;
    if (precision.core && element.isF64())
      return op->emitOpError("cannot give operands of f64 to a tensor core");
  }
  auto complex = dyn_cast<ComplexType>(sum);
  bool hasFormats = precision.lhs.format && precision.rhs.format;
  if (sum == usual ||
      (hasFormats && isComplex(sum) == isComplex(usual) &&
       isa<Float32Type, Float64Type>(complex ? complex.getElementType() : sum)))
    return success();
  InFlightDiagnostic error = op->emitOpError("has a plan whose sum_type is ")
                             << sum << ", but its element types need " << usual;
  if (hasFormats)
    error << ", or the same with f32 and f64 exchanged";
  return error;
}

} // namespace

ContractionPlan ContractionPlan::choose(Operation *op,
                                        const ContractionPrecision &precision) {
  auto planes = planesOf(precision);
  bool isBlocked = !precision.accumulator && !precision.unit &&
                   !precision.isScaled &&
                   !isa<IntegerType>(precision.sumType) &&
                   MatrixSizes::of(op).depth > blockLength(std::ssize(planes));
  // Loads limit a thin convolution's speed, so a fused multiply-add would gain
  // nothing. Without one, results match StableHLO's interpreter bit for bit.
  bool roundsProducts =
      precision.depth == 1 && !precision.accumulator && isThinConvolution(op);
  auto convolution = dyn_cast<ConvolutionOp>(op);
  return {precision,
          chooseMethod(op, precision),
          planes,
          isBlocked,
          roundsProducts,
          convolution ? summedRolesOf(convolution, precision) : Dims()};
}

ContractionPlan ContractionPlan::of(Operation *op) {
  ContractionPlan plan = choose(op, ContractionPrecision::of(op));
  if (PlanAttr written = getPlan(op))
    plan.method = written.getMethod();
  return plan;
}

void ContractionPlan::writeTo(Operation *op) const {
  MLIRContext *context = op->getContext();
  // A tensor core's attribute names the operands' formats itself.
  auto attributeOf = [&](const std::optional<Format> &format) {
    return format && !core ? FormatAttr::get(context, *format) : FormatAttr();
  };
  for (StringRef name :
       {precisionAttrName, algorithmAttrName, accumulateAttrName})
    op->removeAttr(name);
  op->setAttr(planAttrName,
              PlanAttr::get(context, method, sumType, attributeOf(lhs.format),
                            lhs.pieces, attributeOf(rhs.format), rhs.pieces,
                            depth,
                            core ? Attribute(core) : attributeOf(accumulator)));
}

bool isInnerProduct(Operation *op) {
  return isSummedAlongRows(op) &&
         rankOf(op->getResult(0)) ==
             std::ssize(getDotDimensions(op).getLhsBatchingDimensions());
}

bool isPackedContraction(Operation *op) {
  if (!isContraction(op))
    return false;
  PlanAttr written = getPlan(op);
  return isPacked(written ? written.getMethod()
                          : chooseMethod(op, ContractionPrecision::of(op)));
}

bool suitsPanels(DotGeneralOp dot, int64_t columns) {
  MatrixSizes size = MatrixSizes::of(dot);
  // Only a plain f32 operand can be read in place. The kernel converts any
  // other operand while it packs.
  return isStatic(dot) && isPackedContraction(dot) &&
         isPlainF32Dot(dot, ContractionPrecision::of(dot)) &&
         rankOf(dot.getRhs()) == 2 &&
         dot.getDotDimensionNumbers().getRhsBatchingDimensions().empty() &&
         summedDimsOf(dot, 1).size() == 1 && size.rows > 1 &&
         size.columns > columns && size.columns % columns == 0;
}

LogicalResult PlanAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               ContractionMethod, Type sumType, FormatAttr lhs,
                               int lhsPieces, FormatAttr rhs, int rhsPieces,
                               int depth, Attribute accumulate) {
  for (auto [format, pieces] : {std::pair{lhs, lhsPieces}, {rhs, rhsPieces}}) {
    if (format &&
        (!format.getValue().fitsOperand() || format.getValue().isStochastic()))
      return emitError() << "a plan's operands must be float formats without a "
                            "scale or stochastic rounding, not '"
                         << format.getSpelling() << "'";
    if (pieces < 1 || pieces > (format ? 3 : 1))
      return emitError() << "a plan splits an operand into 1 to 3 pieces if it "
                            "has a format and into 1 if not, but found "
                         << pieces;
  }
  if (int least = std::max(lhsPieces, rhsPieces),
      most = lhsPieces + rhsPieces - 1;
      depth < least || depth > most)
    return emitError() << "a plan with these pieces needs depth = " << least
                       << (least < most ? " to " + std::to_string(most) : "")
                       << ", not " << depth;
  auto format = dyn_cast_if_present<FormatAttr>(accumulate);
  auto core = dyn_cast_if_present<TensorCoreAttr>(accumulate);
  if (core ? !core.hasOperands() || lhs || rhs || !sumType.isF32()
           : accumulate && (!format || format.getValue().isBlock()))
    return emitError() << "a plan accumulates in a format without a scale, or "
                          "in f32 on a tensor core that names both operands' "
                          "formats in place of 'lhs' and 'rhs'";
  return success();
}

LogicalResult verifyPlan(Operation *op) {
  PlanAttr plan = getPlan(op);
  if (!plan)
    return success();
  for (StringRef name :
       {precisionAttrName, algorithmAttrName, accumulateAttrName})
    if (op->getAttr(name))
      return op->emitOpError("has a plan, and so cannot take '")
             << name << "'; choose the precision before --rp-plan-contractions";
  ContractionPrecision precision = ContractionPrecision::of(op);
  if (failed(verifyTypes(precision, op)))
    return failure();
  if (allows(plan.getMethod(), op, precision))
    return success();
  SmallVector<StringRef> allowed;
  for (uint32_t number = 0; number <= getMaxEnumValForContractionMethod();
       ++number)
    if (auto method = static_cast<Method>(number);
        allows(method, op, precision))
      allowed.push_back(stringifyEnum(method));
  return op->emitOpError("cannot be computed by the method '")
         << stringifyEnum(plan.getMethod())
         << "'; its shapes and precision allow " << llvm::join(allowed, ", ");
}

} // namespace rp
