// Sets the format or tensor core that an op's running sums use.

#include "rp/Sites/Accumulators.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Dialect/RP/Quantization.h"
#include "rp/Sites/RoundOnce.h"

using namespace mlir;

namespace rp {
namespace {

/// If result `number` of a reduction's region is just the float sum or
/// difference of its running value and the new element, returns that op.
Operation *findSum(Region &region, unsigned number) {
  Value running = region.getArgument(number),
        next = region.getArgument(region.getNumArguments() / 2 + number);
  Operation *sum = returnedBy(region)[number].getDefiningOp();
  bool isSum = isa_and_present<AddOp, SubtractOp>(sum) &&
               isFloat(elementOf(running)) && running.hasOneUse() &&
               next.hasOneUse() && sum->hasOneUse() &&
               llvm::is_contained(sum->getOperands(), running) &&
               llvm::is_contained(sum->getOperands(), next);
  return isSum ? sum : nullptr;
}

/// Changes to `wide` the element type of the operands and results that
/// correspond to the region's result `number`. The op's users keep their
/// original types.
void widenTensors(Operation *op, unsigned number, Type wide) {
  SmallVector<unsigned> operands{number, op->getNumOperands() -
                                             op->getNumResults() + number},
      results{number};
  if (isa<AllReduceOp, SelectAndScatterOp>(op)) {
    operands = llvm::to_vector(llvm::seq(op->getNumOperands()));
    results = llvm::to_vector(llvm::seq(op->getNumResults()));
  }
  TensorBuilder b(op);
  for (unsigned operand : operands)
    op->setOperand(operand, b.convert(op->getOperand(operand), wide));
  b.setInsertionPointAfter(op);
  auto widen = [&](Value value) {
    Type element = elementOf(value);
    value.setType(typeOf(value).clone(wide));
    if (Value narrow = b.convert(value, element); narrow != value)
      value.replaceAllUsesExcept(narrow, narrow.getDefiningOp());
  };
  for (unsigned result : results)
    widen(op->getResult(result));
  if (auto pooled = dyn_cast<SelectAndScatterOp>(op)) {
    b.setInsertionPointToStart(&pooled.getSelect().front());
    llvm::for_each(pooled.getSelect().getArguments(), widen);
  }
}

/// Rewrites a reversed cumulative sum as a forward one between two `reverse`
/// ops. A window is summed from its first element, but a reversed sum must
/// start from the last.
void runForward(ReduceWindowOp op, const Cumulation &scan) {
  TensorBuilder b(op);
  for (OpOperand &input : op.getInputsMutable())
    input.set(b.make<ReverseOp>(input.get(), scan.axis));
  Dims padding(op.getPaddingAttr().getValues<int64_t>());
  std::swap(padding[2 * scan.axis], padding[2 * scan.axis + 1]);
  op.setPaddingAttr(
      DenseIntElementsAttr::get(op.getPaddingAttr().getType(), padding));
  b.setInsertionPointAfter(op);
  for (Value result : op.getResults()) {
    Value reversed = b.make<ReverseOp>(result, scan.axis);
    result.replaceAllUsesExcept(reversed, reversed.getDefiningOp());
  }
}

/// Makes each sum in the op's last region add in at least f32, and round each
/// addition once to `format`.
void accumulateSums(Operation *op, const Format &format) {
  Region &region = op->getRegions().back();
  for (unsigned number = 0; number < region.getNumArguments() / 2; ++number) {
    Operation *sum = findSum(region, number);
    if (!sum)
      continue;
    TensorBuilder b(sum);
    Value total = sum->getResult(0);
    Type wide = elementOf(total).isF64() ? b.getF64Type() : b.getF32Type();
    widenTensors(op, number, wide);
    for (Value value : {sum->getOperand(0), sum->getOperand(1), total})
      value.setType(scalarOf(wide));
    // Unlike reduce_precision, rp.round is not folded away when it is a no-op,
    // so it still keeps the sum in index order.
    b.setInsertionPointAfter(sum);
    auto rounded = RoundOp::create(b, total, format);
    makeExact(rounded);
    region.front().getTerminator()->setOperand(number, rounded);
  }
}

} // namespace

bool sumsFloats(Operation *op) {
  if (hasScales(op))
    return true;
  if (isContraction(op) || isa<GemmBiasOp>(op))
    return llvm::all_of(op->getOperands().take_front(2),
                        [](Value x) { return isFloat(elementOf(x)); });
  if (!op->hasTrait<trait::Combining>())
    return false;
  Region &region = op->getRegions().back();
  return llvm::any_of(llvm::seq(region.getNumArguments() / 2),
                      [&](unsigned number) { return findSum(region, number); });
}

bool takesAccumulator(Operation *op, const Accumulator &accumulator) {
  return sumsFloats(op) &&
         (accumulator.format() || !op->hasTrait<trait::Combining>());
}

void accumulateIn(Operation *op, const Accumulator &accumulator) {
  if (!takesAccumulator(op, accumulator))
    return;
  if (accumulator.core()) {
    // An op that asked to stay in f32 keeps that option on any device.
    TensorCore core = *accumulator.core();
    if (TensorCoreAttr earlier = getTensorCore(op))
      core.keepsF32 |= earlier.getValue().keepsF32;
    return op->setAttr(accumulateAttrName,
                       TensorCoreAttr::get(op->getContext(), core));
  }
  const Format &format = *accumulator.format();
  if (hasScales(op))
    dequantizeOperands(op);
  if (!op->hasTrait<trait::Combining>())
    return accumulator.parts() == 1
               ? setAccumulator(op, format)
               : op->setAttr(
                     accumulateAttrName,
                     StringAttr::get(op->getContext(), accumulator.str()));
  accumulateSums(op, format);
  if (auto windowed = dyn_cast<ReduceWindowOp>(op))
    if (std::optional<Cumulation> scan = getCumulation(windowed);
        scan && scan->isReversed)
      runForward(windowed, *scan);
}

} // namespace rp
