// Finds each dot with its scaling and bias.

#include "Steps.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

struct Scaled {
  Value value;
  std::complex<double> factor = 1;
};

/// The finite float or complex number of which `value` is a splat. A complex 1
/// is excluded, since multiplying by it spreads an infinity to both parts.
std::optional<std::complex<double>> getFactor(Value value) {
  Attribute element = getSplatElement(value);
  auto numberOf = [](Attribute part) {
    return cast<FloatAttr>(part).getValueAsDouble();
  };
  std::complex<double> factor = NAN;
  if (isa_and_present<FloatAttr>(element))
    factor = numberOf(element);
  else if (auto parts = dyn_cast_if_present<ArrayAttr>(element))
    factor = {numberOf(parts[0]), numberOf(parts[1])};
  if (!std::isfinite(factor.real()) || !std::isfinite(factor.imag()) ||
      (factor == 1.0 && isa<ArrayAttr>(element)))
    return std::nullopt;
  return factor;
}

/// Strips a constant factor from `value`, if the product has no other use.
Scaled withoutFactor(Value value) {
  if (auto multiply = value.getDefiningOp<MultiplyOp>();
      multiply && value.hasOneUse())
    for (unsigned side : {0, 1})
      if (auto factor = getFactor(multiply->getOperand(side)))
        return {multiply->getOperand(1 - side), *factor};
  return {value};
}

/// Strips broadcasts that only repeat `bias` along leading dimensions.
Value withoutBroadcast(Value bias) {
  Value source = bias;
  while (Operation *op = source.getDefiningOp()) {
    auto broadcast = dyn_cast<BroadcastInDimOp>(op);
    if (!broadcast && !isa<ReshapeOp>(op))
      break;
    ArrayRef<int64_t> from = shapeOf(op->getOperand(0)), to = shapeOf(source);
    int64_t rank = std::ssize(from);
    ArrayRef<int64_t> significant =
        from.drop_while([](int64_t size) { return size == 1; });
    if (significant != to.take_back(significant.size()) ||
        (broadcast && broadcast.getBroadcastDimensions() !=
                          ArrayRef(sequence(rank, std::ssize(to) - rank))))
      break;
    source = op->getOperand(0);
    if (from == shapeOf(bias).take_back(rank))
      return source;
  }
  return bias;
}

/// Builds an `rp.gemm_bias` before `place`, with operands mapped by `outside`.
/// Returns null if `sum` is not a dot plus a bias, or an operand has no
/// mapping.
Value tryForm(AddOp sum, Operation *place, function_ref<Value(Value)> outside) {
  for (unsigned side : {0, 1}) {
    Scaled product = withoutFactor(sum->getOperand(side));
    Operation *dot = product.value.getDefiningOp();
    if (!dot || !isContraction(dot) || isa<ConvolutionOp>(dot) ||
        !dot->hasOneUse() || dot->getBlock() != sum->getBlock() ||
        dot->getNumOperands() > 2)
      continue;
    Scaled bias = withoutFactor(sum->getOperand(1 - side));
    if (bias.factor.imag() != 0 || std::signbit(bias.factor.imag()))
      bias = {sum->getOperand(1 - side)};
    Value operands[] = {outside(dot->getOperand(0)),
                        outside(dot->getOperand(1)),
                        outside(withoutBroadcast(bias.value))};
    if (!llvm::all_of(operands, [](Value v) {
          return v && !isa<IntegerType>(elementOf(v));
        }))
      continue;
    OpBuilder b(place);
    auto gemm = GemmBiasOp::create(
        b, dot->getLoc(), sum.getType(), operands[0], operands[1], operands[2],
        getDotDimensions(dot), b.getF64FloatAttr(product.factor.real()),
        b.getF64FloatAttr(bias.factor.real()), {}, {}, {}, {}, {}, {});
    if (isComplex(elementOf(sum)))
      gemm.setAlphaImag(product.factor.imag());
    if (int64_t batches = MatrixSizes::of(dot).batches; batches > 1)
      gemm.setBatchSize(batches);
    copyPrecision(dot, gemm);
    return gemm;
  }
  return {};
}

/// Erases `op`, and the producers that only it used.
void eraseWithProducers(Operation *op) {
  SetVector<Operation *> pending;
  pending.insert(op);
  while (!pending.empty()) {
    Operation *next = pending.pop_back_val();
    if (!isOpTriviallyDead(next))
      continue;
    for (Value operand : next->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        pending.insert(producer);
    next->erase();
  }
}

} // namespace

void formGemmBias(Operation *function) {
  SmallVector<AddOp> sums;
  function->walk([&](AddOp sum) { sums.push_back(sum); });
  SmallVector<Operation *> replaced;
  for (AddOp sum : sums) {
    auto fusion = dyn_cast<FusionOp>(sum->getParentOp());
    if (fusion ? !llvm::equal(returnedBy(fusion.getBody()), sum->getResults())
               : sum->use_empty())
      continue;
    Operation *place = fusion ? fusion : sum.getOperation();
    Value gemm = tryForm(sum, place, [&](Value value) -> Value {
      if (!fusion)
        return value;
      auto argument = dyn_cast<BlockArgument>(value);
      return argument ? fusion.getOperand(argument.getArgNumber()) : Value();
    });
    if (gemm) {
      place->getResult(0).replaceAllUsesWith(gemm);
      replaced.push_back(place);
    }
  }
  llvm::for_each(replaced, eraseWithProducers);
}

} // namespace rp
