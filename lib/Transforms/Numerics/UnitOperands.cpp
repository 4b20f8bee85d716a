// Finds the format in which a tensor core reads a contraction's operand.

#include "UnitOperands.h"

#include "MovedCodes.h"

#include "mlir/IR/Matchers.h"
#include "rp/Dialect/RP/Precision.h"

using namespace mlir;

namespace rp {
namespace {

/// The format of the fp8 or narrower type that `op` widens, if it does.
std::optional<Format> widenedBy(Operation *op) {
  if (!widens(op) || bitsOf(elementOf(op->getOperand(0))) > 8 ||
      isa<Float8E8M0FNUType>(elementOf(op->getOperand(0))))
    return std::nullopt;
  return formatOfType(elementOf(op->getOperand(0)));
}

std::optional<Format> roundedBy(Operation *op) {
  auto round = dyn_cast_if_present<RoundingOpInterface>(op);
  return round ? round.getStaticFormat() : std::nullopt;
}

/// The values whose elements `value` only moves; empty if it computes its own.
SmallVector<Value> sourcesOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  unsigned number = argument ? argument.getArgNumber()
                             : cast<OpResult>(value).getResultNumber();
  if (auto loop = dyn_cast<WhileOp>(op))
    return {op->getOperand(number), returnedBy(loop.getBody())[number]};
  if (argument || !(widens(op) || op->hasTrait<trait::MovesOnly>()))
    return {};
  if (isControlFlow(op))
    return llvm::map_to_vector(op->getRegions(), [&](Region &region) -> Value {
      return returnedBy(region)[number];
    });
  if (isa<OptimizationBarrierOp, SortOp>(op))
    return {op->getOperand(number)};
  return llvm::filter_to_vector(llvm::to_vector_of<Value>(op->getOperands()),
                                [](Value x) { return isFloat(elementOf(x)); });
}

/// The value behind any chain of broadcasts, conversions and reshapes.
Value seedOf(Value value) {
  while (isa_and_present<BroadcastInDimOp, ConvertOp, ReshapeOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isZero(Value value) {
  Attribute known = getSplatElement(seedOf(value));
  return known && (matchPattern(known, m_AnyZeroFloat()) ||
                   matchPattern(known, m_Zero()));
}

bool isOneNumber(Value value) {
  return countOf(seedOf(value)) == 1 || getSplatElement(seedOf(value));
}

/// A format has the same values in any mode, and rounding them again is exact.
Format withoutMode(Format format) {
  format.mode = RoundingMode::NearestEven;
  return format;
}

/// Finds the one unscaled format that all nonzero elements were rounded to.
std::optional<UnitOperand> traceUnscaled(OpOperand &use) {
  std::optional<UnitOperand> found;
  SetVector<Value> values;
  values.insert(use.get());
  // NOLINTNEXTLINE(modernize-loop-convert): the loop appends to `values`.
  for (size_t i = 0; i < values.size(); ++i) {
    Operation *op = values[i].getDefiningOp();
    std::optional<Format> format = widens(op) ? widenedBy(op) : roundedBy(op);
    if (isZero(values[i]))
      continue;
    if (format) {
      if (format->isBlock() || (found && found->format != withoutMode(*format)))
        return std::nullopt;
      found = {{use.get()}, withoutMode(*format), widens(op)};
    } else {
      SmallVector<Value> sources = sourcesOf(values[i]);
      if (sources.empty())
        return std::nullopt;
      values.insert_range(sources);
    }
  }
  return found;
}

/// XLA gives a tensor core fp8 operands that a program writes as `convert(x) *
/// number` or `convert(x) / number`. Returns the conversion's operand number.
std::optional<unsigned> convertedIn(Operation *op) {
  if (isa_and_present<MultiplyOp, DivideOp>(op))
    for (unsigned side : {0, 1})
      if ((side == 0 || isa<MultiplyOp>(op)) &&
          widenedBy(op->getOperand(side).getDefiningOp()) &&
          isOneNumber(op->getOperand(1 - side)))
        return side;
  return std::nullopt;
}

/// Finds from their maker what kind of scales these are.
void describeScales(Value scales, UnitOperand &operand) {
  using Kind = UnitOperand::BlockScales;
  for (Operation *op = nullptr;
       (op = scales.getDefiningOp()) &&
       (isView(op) || widens(op) || isa<GatherOp>(op));)
    scales = op->getOperand(0);
  auto maker = scales.getDefiningOp<QuantizeOp>();
  Scaling scaling = maker && maker.getFormatAttr()
                        ? maker.getStaticFormat()->scaling
                        : Scaling::None;
  auto levels = scales.getDefiningOp<DequantizeOp>();
  if (scaling == Scaling::MX || isa<Float8E8M0FNUType>(elementOf(scales))) {
    operand.blockScales = Kind::MX;
  } else if (scaling == Scaling::NVFP4) {
    operand.blockScales = Kind::NVFP4;
    operand.globalScale = buildGlobalScale(maker);
  } else if (levels && isa<Float8E4M3FNType>(elementOf(levels.getCodes())) &&
             countOf(levels.getScales()) == 1 &&
             !Quantized::of(levels).shifts) {
    operand.blockScales = Kind::NVFP4;
    operand.globalScale = levels.getScales();
  }
}

std::optional<UnitOperand> findScaled(OpOperand &use) {
  MovedOperand moved(use);
  if (DequantizeOp source = moved.findDequantize();
      source && !Quantized::of(source).offsets()) {
    UnitOperand found{moved.move(Quantized::of(source)),
                      withoutMode(formatOfCodes(source.getCodes()))};
    describeScales(source.getScales(), found);
    return found;
  }
  std::optional<unsigned> side = convertedIn(moved.source);
  if (!side)
    return std::nullopt;
  TensorBuilder b(moved.source);
  Operation *conversion = moved.source->getOperand(*side).getDefiningOp();
  Value codes = conversion->getOperand(0),
        scale = b.convert(moved.source->getOperand(1 - *side), b.getF32Type());
  for (int64_t dim = 0; dim < rankOf(scale); ++dim)
    scale = b.slice(scale, dim, 0, 1);
  if (isa<DivideOp>(moved.source))
    scale = b.make<DivideOp>(b.real(scale, 1), scale);
  return UnitOperand{
      moved.move(Quantized{codes, scale, nullptr, Dims(shapeOf(codes))}),
      *widenedBy(conversion), /*isConverted=*/true};
}

} // namespace

std::optional<UnitOperand> UnitOperand::trace(OpOperand &use,
                                              const Format &type) {
  std::optional<UnitOperand> found = findScaled(use);
  if (!found)
    found = traceUnscaled(use);
  return found && found->format.bits() < type.bits() ? found : std::nullopt;
}

} // namespace rp
