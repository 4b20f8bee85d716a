// Finds the format and the scales of a contraction's operand.

#include "UnitOperands.h"

#include "ExpandBlockFormats.h"

#include "mlir/IR/Matchers.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Sites.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

bool widens(Operation *op) {
  return isa_and_present<ConvertOp>(op) &&
         isFloat(elementOf(op->getOperand(0))) &&
         bitsOf(elementOf(op->getOperand(0))) <
             bitsOf(elementOf(op->getResult(0)));
}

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
      found = {&use, withoutMode(*format), widens(op)};
    } else {
      SmallVector<Value> sources = sourcesOf(values[i]);
      if (sources.empty())
        return std::nullopt;
      values.insert_range(sources);
    }
  }
  return found;
}

/// The extents after a reshape. A run along a new dimension shares a scale if
/// it is within a run along an old dimension.
Dims reshaped(ArrayRef<int64_t> extents, ArrayRef<int64_t> from,
              ArrayRef<int64_t> to) {
  Dims result, strides = stridesOf(from);
  for (auto [size, stride] : llvm::zip(to, stridesOf(to))) {
    int64_t &extent = result.emplace_back(1);
    for (auto [run, length, step] : llvm::zip(extents, from, strides))
      if (length == size && step == stride)
        extent = run;
      else if (length % run == 0 && stride % step == 0 &&
               step * run % stride == 0)
        extent = std::max(extent, std::gcd(step * run / stride, size));
  }
  return result;
}

/// The extents of the op's result, from those of its operand.
Dims moved(Operation *op, const Dims &extents) {
  ArrayRef<int64_t> from = shapeOf(op->getOperand(0)),
                    to = shapeOf(op->getResult(0));
  Dims result(to);
  if (ArrayRef(extents) == from)
    return result;
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return pick(extents, transpose.getPermutation());
  if (isa<ReshapeOp>(op))
    return reshaped(extents, from, to);
  auto broadcast = dyn_cast<BroadcastInDimOp>(op);
  for (auto [dim, extent] : llvm::enumerate(extents)) {
    int64_t &own =
        result[broadcast ? broadcast.getBroadcastDimensions()[dim] : dim];
    if (extent < from[dim])
      own = own == from[dim] ? extent : 1;
  }
  return result;
}

/// If `op` applies a per-tensor scale as `convert(x) * number` or `convert(x) /
/// number`, returns the operand number of the conversion.
std::optional<unsigned> convertedIn(Operation *op) {
  if (isa<MultiplyOp, DivideOp>(op))
    for (unsigned side : {0, 1})
      if ((side == 0 || isa<MultiplyOp>(op)) &&
          widenedBy(op->getOperand(side).getDefiningOp()) &&
          isOneNumber(op->getOperand(1 - side)))
        return side;
  return std::nullopt;
}

std::optional<UnitOperand> traceScaled(OpOperand &use) {
  UnitOperand found{&use, {}};
  OpOperand *last = &use;
  while ((found.source = outsideLoops(last->get()).getDefiningOp()) &&
         (widens(found.source) ||
          isa<BroadcastInDimOp, CopyOp, DynamicSliceOp, ReshapeOp, SliceOp,
              TransposeOp>(found.source))) {
    found.moves.push_back(found.source);
    last = &found.source->getOpOperand(0);
  }
  if (!found.source || !isStatic(found.source) || !isStatic(use.getOwner()) ||
      !llvm::all_of(found.moves, isStatic) || countOf(use.get()) == 0 ||
      !isFloat(elementOf(last->get())))
    return std::nullopt;
  if (auto round = dyn_cast<RoundOp>(found.source);
      round && round.hasBlockFormat()) {
    found.format = withoutMode(round.getStaticFormat()->element());
    // The groups are determined by the rounding's direct use, outside any
    // loops.
    Value value = last->get();
    for (; value != round.getResult(); value = last->get())
      last = &value.getParentBlock()->getParentOp()->getOpOperand(
          cast<BlockArgument>(value).getArgNumber());
    for (auto [extent, size] :
         llvm::zip(extentsFor(round, *last), shapeOf(round)))
      found.sourceExtents.push_back(std::min(extent, size));
  } else if (std::optional<unsigned> side = convertedIn(found.source)) {
    found.format = *widenedBy(found.source->getOperand(*side).getDefiningOp());
    found.isConverted = true;
    found.sourceExtents = Dims(shapeOf(last->get()));
  } else {
    return std::nullopt;
  }
  found.extents = found.sourceExtents;
  for (Operation *move : llvm::reverse(found.moves))
    found.extents = moved(move, found.extents);
  return canScaleSums(use, found.extents) ? std::optional(found) : std::nullopt;
}

SmallVector<Value> partsOfProduct(Operation *op) {
  TensorBuilder b(op);
  unsigned side = convertedIn(op).value_or(0);
  Value scale = b.convert(op->getOperand(1 - side), b.getF32Type());
  return {b.convert(op->getOperand(side), b.getF32Type()),
          isa<DivideOp>(op) ? b.make<DivideOp>(b.real(scale, 1), scale)
                            : scale};
}

} // namespace

std::optional<UnitOperand> UnitOperand::trace(OpOperand &use,
                                              const Format &type) {
  std::optional<UnitOperand> found = traceScaled(use);
  if (!found)
    found = traceUnscaled(use);
  return found && found->format.bits() < type.bits() ? found : std::nullopt;
}

ScaledOperand UnitOperand::build() const {
  if (!source)
    return {use->get()};
  auto round = dyn_cast<RoundOp>(source);
  auto apart = [](TensorBuilder &, ScaledValues x) -> SmallVector<Value> {
    return {x.elements, x.scales};
  };
  SmallVector<Value> parts = round ? expandScales(round, sourceExtents, apart)
                                   : partsOfProduct(source);
  TensorBuilder b(use->getOwner());
  for (Value &part : parts)
    for (Operation *move : llvm::reverse(moves))
      if (!isa<ConvertOp>(move)) {
        Operation *copy = b.clone(*move);
        copy->setOperand(0, part);
        copy->getResult(0).setType(
            typeOf(copy->getResult(0)).clone(elementOf(part)));
        part = copy->getResult(0);
      }
  return {parts[0], parts[1], extents};
}

} // namespace rp
