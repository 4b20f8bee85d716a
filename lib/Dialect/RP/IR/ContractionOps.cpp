// The type rules and sizes of dots and convolutions.

#include "Check.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/ContractionPlan.h"
#include "rp/Dialect/RP/Quantization.h"

using namespace mlir;

namespace rp {
namespace {

/// Whether two sizes can be the same.
bool mayEqual(int64_t a, int64_t b) {
  return a == b || ShapedType::isDynamic(a) || ShapedType::isDynamic(b);
}

/// The product of the sizes of these dimensions, or INT64_MAX if one is
/// dynamic.
int64_t sizeOf(Value x, ArrayRef<int64_t> dims) {
  Dims sizes = pick(shapeOf(x), dims);
  return ShapedType::isDynamicShape(sizes) ? INT64_MAX : product(sizes);
}

MatrixSizes sizesOfDot(Operation *op) {
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  DotDimensionsAttr dims = getDotDimensions(op);
  ArrayRef<int64_t> batch = dims.getLhsBatchingDimensions(),
                    summed = dims.getLhsContractingDimensions();
  return {sizeOf(lhs, batch),
          sizeOf(lhs, otherDims(rankOf(lhs), batch, summed)),
          sizeOf(rhs, otherDims(rankOf(rhs), dims.getRhsBatchingDimensions(),
                                dims.getRhsContractingDimensions())),
          std::min(sizeOf(lhs, summed),
                   sizeOf(rhs, dims.getRhsContractingDimensions()))};
}

template <typename Adaptor>
LogicalResult checkPrecision(const Check &check, Adaptor op) {
  ArrayAttr tags = op.getPrecisionConfigAttr();
  if (tags && !tags.empty())
    RP_REQUIRE(check.length("precision tags", tags.size(), 2));
  Attribute given = parseAccumulate(op.getAccumulateAttr());
  auto core = dyn_cast_if_present<TensorCoreAttr>(given);
  if (auto format = dyn_cast_if_present<FormatAttr>(given);
      format ? format.getValue().isBlock() : given && !core)
    return check.fail(
        "has a bad 'accumulate': ",
        llvm::toString(Accumulator::parse(format ? format.getSpelling()
                                                 : cast<StringAttr>(given))
                           .takeError()));
  if (core && core.hasOperands() &&
      (elementOf(op.getLhs()).isF64() || elementOf(op.getRhs()).isF64()))
    return check.fail("cannot give operands of f64 to a tensor core");
  DotAlgorithmAttr algorithm = op.getAlgorithm().value_or(nullptr);
  // `verifyScales` checks a contraction of codes.
  if ((!algorithm && !given) || op.getOperands().size() > 3)
    return success();
  // A one-product algorithm that sums in f32 or f64 only rounds the operands,
  // so it can round the real and imaginary parts separately.
  bool takesComplex =
      !given && algorithm.getNumPrimitiveOperations() == 1 &&
      isa<Float32Type, Float64Type>(algorithm.getAccumulationType());
  for (Type element : {elementOf(op.getLhs()), elementOf(op.getRhs())})
    if (!isFloat(element) && !(takesComplex && isComplex(element)))
      return check.fail(
          "takes an algorithm or an accumulator format on floats, not on ",
          element);
  return success();
}

template <typename Adaptor>
LogicalResult checkRunCount(const Check &check, Adaptor op) {
  ValueRange parameters = op.getParameters();
  return parameters.size() != 1
             ? success()
             : check.type("a run count", parameters[0].getType(),
                          scalarOf(IntegerType::get(check.getContext(), 64)));
}

template <typename Adaptor>
LogicalResult inferDot(const Check &check, Adaptor op, DotDimensionsAttr dims,
                       SmallVectorImpl<Type> &results) {
  RP_REQUIRE(checkPrecision(check, op));
  ArrayRef<int64_t> lhs = shapeOf(op.getLhs()), rhs = shapeOf(op.getRhs());
  ArrayRef<int64_t> lhsBatch = dims.getLhsBatchingDimensions(),
                    rhsBatch = dims.getRhsBatchingDimensions();
  ArrayRef<int64_t> lhsSummed = dims.getLhsContractingDimensions(),
                    rhsSummed = dims.getRhsContractingDimensions();
  RP_REQUIRE(check.dims("lhs dimensions", joined(lhsBatch, lhsSummed),
                        std::ssize(lhs)));
  RP_REQUIRE(check.dims("rhs dimensions", joined(rhsBatch, rhsSummed),
                        std::ssize(rhs)));
  for (auto [verb, left, right] : {std::tuple{"batches", lhsBatch, rhsBatch},
                                   {"contracts", lhsSummed, rhsSummed}}) {
    if (left.size() != right.size())
      return check.fail(verb, " ", left.size(), " lhs dimensions with ",
                        right.size(), " rhs dimensions");
    for (auto [l, r] : llvm::zip(left, right))
      if (!mayEqual(lhs[l], rhs[r]))
        return check.fail(verb, " dimension ", l, " of size ", lhs[l],
                          " with dimension ", r, " of size ", rhs[r]);
  }
  Dims batch = pick(lhs, lhsBatch);
  // The dynamic size is negative, so `max` prefers a static size.
  for (auto [size, other] : llvm::zip(batch, pick(rhs, rhsBatch)))
    size = std::max(size, other);
  return infers(
      results,
      joined(batch, pick(lhs, otherDims(std::ssize(lhs), lhsBatch, lhsSummed)),
             pick(rhs, otherDims(std::ssize(rhs), rhsBatch, rhsSummed))),
      elementOf(op.getLhs()));
}

DotDimensionsAttr matrixDimensions(Value lhs) {
  return DotDimensionsAttr::get(lhs.getContext(), {}, {}, {rankOf(lhs) - 1},
                                {0});
}

template <typename Op>
Check::WindowAttributes windowOf(Op op, ArrayRef<int64_t> sizes) {
  return {sizes,
          op.getWindowStrides(),
          op.getLhsDilation(),
          op.getRhsDilation(),
          op.getPadding(),
          op.getWindowReversal()};
}

LogicalResult verifyInitial(Operation *op) {
  Value initial = getInitial(op);
  if (!initial)
    return success();
  Check check(op);
  RP_REQUIRE(check.type("initial sums", initial.getType(),
                        op->getResult(0).getType()));
  return canResume(op) ? success()
                       : check.fail("takes initial sums only in an accumulator "
                                    "format or a unit that is one plain chain, "
                                    "and in the type of its sums");
}

LogicalResult verifyContraction(Operation *op) {
  return failure(failed(verifyScales(op)) || failed(verifyPlan(op)) ||
                 failed(verifyInitial(op)));
}

} // namespace

DotDimensionsAttr getDotDimensions(Operation *op) {
  if (auto general = dyn_cast<DotGeneralOp>(op))
    return general.getDotDimensionNumbers();
  if (auto gemm = dyn_cast<GemmBiasOp>(op))
    return gemm.getDotDimensionNumbers();
  return matrixDimensions(op->getOperand(0));
}

ArrayRef<int64_t> summedDimsOf(Operation *op, unsigned side) {
  DotDimensionsAttr dims = getDotDimensions(op);
  return side ? dims.getRhsContractingDimensions()
              : dims.getLhsContractingDimensions();
}

MatrixSizes MatrixSizes::of(Operation *op) {
  return isa<GemmBiasOp>(op)
             ? sizesOfDot(op)
             : cast<ContractionOpInterface>(op).getMatrixSizes();
}

MatrixSizes DotOp::getMatrixSizes() { return sizesOfDot(*this); }
MatrixSizes DotGeneralOp::getMatrixSizes() { return sizesOfDot(*this); }

MatrixSizes ConvolutionOp::getMatrixSizes() {
  int64_t rank = rankOf(getLhs()),
          features = getDimensionNumbers().getKernel()[1];
  auto groups =
      static_cast<int64_t>(getFeatureGroupCount() * getBatchGroupCount());
  return {groups,
          sizeOf(getResult(),
                 otherDims(rank, getDimensionNumbers().getOutput()[1])),
          sizeOf(getRhs(), features) / groups,
          sizeOf(getRhs(), otherDims(rank, features))};
}

DotGeneralOp generalize(DotOp op) {
  OpBuilder b(op);
  auto general = DotGeneralOp::create(b, op.getLoc(), op.getLhs(), op.getRhs(),
                                      getDotDimensions(op));
  general->setOperands(op->getOperands());
  general.getResult().setType(op.getType());
  general->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  copyPrecision(op, general);
  general.setLhsGroupsAttr(op.getLhsGroupsAttr());
  general.setRhsGroupsAttr(op.getRhsGroupsAttr());
  op->replaceAllUsesWith(general);
  op->erase();
  return general;
}

LogicalResult ConvolutionOp::verify() { return verifyContraction(*this); }
LogicalResult DotGeneralOp::verify() { return verifyContraction(*this); }
LogicalResult DotOp::verify() { return verifyContraction(*this); }
LogicalResult GemmBiasOp::verify() { return verifyPlan(*this); }

RP_INFER(DotGeneralOp) {
  if (op.getParameters().size() != 1 ||
      !isFloat(elementOf(op.getParameters()[0])))
    RP_REQUIRE(checkRunCount(check, op));
  return inferDot(check, op, op.getDotDimensionNumbers(), results);
}

RP_INFER(DotOp) {
  RP_REQUIRE(checkRunCount(check, op));
  for (Value operand : {op.getLhs(), op.getRhs()})
    if (rankOf(operand) != 1 && rankOf(operand) != 2)
      return check.fail("takes vectors and matrices, not ", operand.getType());
  return inferDot(check, op, matrixDimensions(op.getLhs()), results);
}

RP_INFER(GemmBiasOp) {
  RP_REQUIRE(inferDot(check, op, op.getDotDimensionNumbers(), results));
  auto product = cast<ShapedType>(results.front());
  Value bias = op.getBias();
  results.front() = product.clone(elementOf(bias));
  if (op.getAlphaImag() != 0 && !isComplex(elementOf(bias)))
    return check.fail("has an imaginary alpha, but a result of ",
                      elementOf(bias));
  int64_t batches =
      rp::product(pick(shapeOf(op.getLhs()),
                       op.getDotDimensionNumbers().getLhsBatchingDimensions()));
  if (auto given = static_cast<int64_t>(op.getBatchSize());
      given != 0 && given != batches)
    return check.fail("has the batch_size ", given,
                      ", but its batching dimensions give ", batches);
  return check.type(
      "a bias", bias.getType(),
      typeOf(bias).clone(product.getShape().take_back(rankOf(bias))));
}

Value GemmBiasOp::decompose(OpBuilder &builder) {
  TensorBuilder b(getLoc(), builder);
  auto dot =
      DotGeneralOp::create(b, getLhs(), getRhs(), getDotDimensionNumbers());
  dot.getResult().setType(getType());
  copyPrecision(*this, dot);
  Value bias = getBias();
  if (bias.getType() != getType())
    bias = BroadcastInDimOp::create(
        b, getType(), bias, sequence(rankOf(bias), rankOf(dot) - rankOf(bias)));
  Value product =
      b.scale(dot, {getAlphaAttr().getValueAsDouble(), getAlphaImag()});
  return AddOp::create(b, product,
                       b.scale(bias, getBetaAttr().getValueAsDouble()));
}

Window getWindow(ConvolutionOp op) {
  return windowOf(op, pick(shapeOf(op.getRhs()),
                           op.getDimensionNumbers().getKernel().drop_front(2)))
      .get();
}

RP_INFER(ConvolutionOp) {
  RP_REQUIRE(checkPrecision(check, op));
  RP_REQUIRE(checkRunCount(check, op));
  ConvDimensionsAttr dims = op.getDimensionNumbers();
  int64_t rank = rankOf(op.getLhs());
  RP_REQUIRE(check.atLeast("ranks", rank, 2));
  RP_REQUIRE(check.length("kernel dimensions", rankOf(op.getRhs()), rank));
  for (ArrayRef<int64_t> roles :
       {dims.getInput(), dims.getKernel(), dims.getOutput()}) {
    RP_REQUIRE(check.length("dimension labels", roles.size(), rank));
    RP_REQUIRE(check.dims("dimension labels", roles, rank));
  }
  Dims input = pick(shapeOf(op.getLhs()), dims.getInput());
  Dims kernel = pick(shapeOf(op.getRhs()), dims.getKernel());
  auto featureGroups = static_cast<int64_t>(op.getFeatureGroupCount());
  auto batchGroups = static_cast<int64_t>(op.getBatchGroupCount());
  RP_REQUIRE(check.atLeast("group counts", {featureGroups, batchGroups}, 1));
  if (featureGroups > 1 && batchGroups > 1)
    return check.fail("has both feature groups and batch groups");
  auto divides = [](int64_t groups, int64_t size) {
    return ShapedType::isDynamic(size) || size % groups == 0;
  };
  auto perGroup = [](int64_t size, int64_t groups) {
    return ShapedType::isDynamic(size) ? size : size / groups;
  };
  if (!divides(featureGroups, input[1]) ||
      !mayEqual(perGroup(input[1], featureGroups), kernel[0]))
    return check.fail("has ", input[1],
                      " input features, but its kernel takes ", kernel[0],
                      " in each of ", featureGroups, " groups");
  if (!divides(batchGroups, input[0]))
    return check.fail("cannot split a batch of ", input[0], " into ",
                      batchGroups, " groups");
  if (!divides(featureGroups * batchGroups, kernel[1]))
    return check.fail("cannot split ", kernel[1], " output features into ",
                      featureGroups * batchGroups, " groups");

  Check::WindowAttributes window = windowOf(op, ArrayRef(kernel).drop_front(2));
  RP_REQUIRE(check.window(window, ArrayRef(input).drop_front(2)));
  Dims shape(rank);
  shape[dims.getOutput()[0]] = perGroup(input[0], batchGroups);
  shape[dims.getOutput()[1]] = kernel[1];
  for (auto [i, dim] : llvm::enumerate(window.get()))
    shape[dims.getOutput()[i + 2]] = dim.count(input[i + 2]);
  return infers(results, shape, elementOf(op.getLhs()));
}

} // namespace rp
