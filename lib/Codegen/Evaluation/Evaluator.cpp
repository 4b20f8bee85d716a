// Emits code for a tensor's elements by following a kernel's ops back to loads.

#include "rp/Codegen/Evaluation/Evaluator.h"

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/Precision.h"

#include "rp/Codegen/Elements/Exact.h"
#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Codegen/Evaluation/Contraction.h"
#include "rp/Emit/Rounding.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace rp {
namespace {

/// Whether `inner` is `outer` or is nested in it. Code is only appended, so the
/// values of `outer` are then usable in `inner`.
bool encloses(Block *outer, Block *inner) {
  while (inner && inner != outer)
    inner = inner->getParentOp() ? inner->getParentOp()->getBlock() : nullptr;
  return inner;
}

} // namespace

Evaluator::Rule Evaluator::findRule(Operation *op) {
  if (hasElementRule(op))
    return [](Evaluator &values, Operation *op, const Index &index) {
      auto operands = llvm::map_to_vector(
          op->getOperands(), [&](Value x) { return values.at(x, index); });
      return Elements{emitPointwise(op, operands)};
    };
  return TypeSwitch<Operation *, Rule>(op)
      .Case<BitcastConvertOp, ConcatenateOp, ConstantOp, DequantizeOp,
            DynamicSliceOp, FormatOp, GatherOp, IotaOp, MapOp, PackOp, PadOp,
            ReduceOp, ReduceWindowOp, RoundOp, SizeOp, UnpackOp,
            ContractionOpInterface, ViewOpInterface>(
          []<typename Op>(Op) -> Rule {
            return [](Evaluator &values, Operation *op, const Index &index) {
              return Elements{values.compute(cast<Op>(op), index)};
            };
          })
      .Default(Rule());
}

bool Evaluator::supports(Operation *op) {
  auto round = dyn_cast<RoundOp>(op);
  return !(round && round.hasBlockFormat()) && !awaitsUnit(op) &&
         getSplit(op) == 1 && (!hasScales(op) || scaleBlockOf(op)) &&
         isStatic(op) && (findRule(op) || isa<OptimizationBarrierOp>(op));
}

LogicalResult Evaluator::verifySupported(Operation *op) {
  if (supports(op))
    return success();
  if (failed(requireStatic(op, "a kernel")))
    return failure();
  if (isa<QuantizeOp>(op) || (hasScales(op) && !awaitsUnit(op)))
    return op->emitOpError("has scales that this kernel cannot apply; "
                           "run --rp-expand-block-formats=given-scales first");
  if (isa<RoundOp>(op))
    return op->emitOpError("has a block format; "
                           "run --rp-expand-block-formats first");
  if (awaitsUnit(op))
    return op->emitOpError(
        "has a tensor core but no unit yet; run --rp-assign-units first");
  if (getSplit(op) > 1)
    return op->emitOpError(
        "has a sum that is not split yet; run --rp-assign-units first");
  if (isPointwise(op))
    return op->emitOpError("does not support elements of type ")
           << elementOf(op->getOperands().back());
  return op->emitOpError(
      "is not supported within a fusion or a region of scalar ops");
}

void Evaluator::remember(Value tensor, const Index &index,
                         const Element &value) {
  known[tensor].push_back({index, value, b.getInsertionBlock()});
}

Element Evaluator::at(Value tensor, const Index &wanted) {
  if (countOf(tensor) == 0)
    return zeroElement(b, elementOf(tensor));
  Index index = countOf(tensor) == 1 ? Index() : wanted;
  for (const Known &entry : llvm::reverse(known[tensor]))
    if (entry.index == index && encloses(entry.block, b.getInsertionBlock()))
      return entry.value;

  if (std::optional<Element> stored = load(tensor, index)) {
    remember(tensor, index, *stored);
    return *stored;
  }

  auto result = cast<OpResult>(tensor);
  if (auto barrier = dyn_cast<OptimizationBarrierOp>(result.getOwner()))
    return at(barrier.getOperand(result.getResultNumber()), index);
  Location outer = b.getLoc();
  b.setLoc(result.getLoc());
  Elements values =
      findRule(result.getOwner())(*this, result.getOwner(), index);
  b.setLoc(outer);
  for (auto [each, value] :
       llvm::zip_equal(result.getOwner()->getResults(), values))
    remember(each, index, value);
  return values[result.getResultNumber()];
}

Element Evaluator::compute(ContractionOpInterface op, const Index &index) {
  return Contraction(op).sumDirectly(*this, index);
}

Element Evaluator::compute(MapOp op, const Index &index) {
  return apply(op.getBody(),
               llvm::map_to_vector(op.getInputs(),
                                   [&](Value x) { return at(x, index); }),
               index)[0];
}

Element Evaluator::compute(RoundOp op, const Index &index) {
  Nums inputs;
  for (Value input : op.getInputs())
    inputs.push_back(at(input, index).value);
  return round(op, inputs, index);
}

Num Evaluator::round(RoundOp op, ArrayRef<Num> inputs, const Index &index) {
  auto type = cast<FloatType>(elementOf(op));
  Index element = regionStep.value_or(index);
  ExactResult exact{op.getExact(), Nums(inputs)};
  // The code for a run-time format has a branch that draws bits for each lane.
  if (op.mayBeStochastic() || op.getFormatOperand())
    exact.terms[0] = exact.terms[0].splat(element.laneCount());
  bool isExact = exact.op != Arithmetic::none;
  auto draw = [&](int64_t number) {
    return randomBits(op, element, number ? b.integer(number) : Num());
  };
  auto random = [&] { return draw(0); };
  if (std::optional<Format> format = op.getStaticFormat())
    return isExact ? exact.round(type, *format, draw)
                   : emitRounding(exact.terms[0], type, *format, random);
  int64_t row = formatOperandRow(layoutOf(type)) * Grid::NumFields;
  Nums grid;
  for (int64_t field = 0; field < Grid::NumFields; ++field)
    grid.push_back(at(op.getFormatOperand(), row + field).value);
  bool isPlain = hasMark(op.getOperation(), mark::plainFormat);
  if (isPlain)
    grid[Grid::Mode] = b.integer(static_cast<int>(RoundingMode::NearestEven));
  auto plainly = [&](Num x) {
    if (isPlain)
      return emitPlainRounding(x, grid);
    return emitRounding(x, type, grid, random,
                        [&] { return roundToAnyFormat(x, grid, random); });
  };
  return isExact ? exact.round(type, grid, draw, plainly)
                 : plainly(exact.terms[0]);
}

Num Evaluator::roundToAnyFormat(Num x, ArrayRef<Num> grid, RandomBits random) {
  return emitRounding(x, cast<FloatType>(x.elementType()), grid, random);
}

Num Evaluator::precedes(Operation *op, const Index &first,
                        const Index &second) {
  Elements pairs;
  for (Value input : op->getOperands())
    pairs.append({at(input, first), at(input, second)});
  if (auto sort = dyn_cast<SortOp>(op))
    return apply(sort.getBody(), pairs, 0)[0].value;
  return emitCompare(Direction::GT, /*totalOrder=*/true, pairs[0], pairs[1],
                     elementOf(cast<TopKOp>(op).getOperand()));
}

Num Evaluator::randomBits(Operation *op, const Index &element, Num step) {
  Nums keys;
  for (StringRef name : {seedAttrName, siteAttrName}) {
    auto number = op->getAttrOfType<IntegerAttr>(name);
    keys.push_back(b.integer(number ? number.getInt() : 0));
  }
  if (seedOffset)
    keys.front() = keys.front() + seedOffset;
  if (Value count = getRunCount(op))
    keys.push_back(at(count, 0).value);
  if (step)
    keys.push_back(step);
  return emitRandomBits(keys, element.emit(b));
}

Elements Evaluator::apply(Region &region, ArrayRef<Element> arguments,
                          const Index &step) {
  region.walk([&](Operation *op) {
    for (Value result : op->getResults())
      known.erase(result);
  });
  for (auto [argument, value] :
       llvm::zip_equal(region.getArguments(), arguments))
    remember(argument, 0, value);
  std::optional<Index> outer = std::exchange(regionStep, step);
  // Evaluate the ops in order, so that a long region does not recurse deeply.
  for (Operation &op : region.front().without_terminator())
    if (!op.use_empty() && countOf(op.getResult(0)) == 1)
      at(op.getResult(0), 0);
  Elements results;
  for (Value returned : returnedBy(region))
    results.push_back(at(returned, 0));
  regionStep = outer;
  return results;
}

Elements
foldOver(Emitter &b, ArrayRef<int64_t> shape, ArrayRef<Element> state,
         function_ref<Elements(ArrayRef<Index>, ArrayRef<Element>)> body) {
  Nums sizes =
      llvm::map_to_vector<4>(shape, [&](int64_t size) { return b.size(size); });
  return foldOver(b, sizes, state,
                  [&](ArrayRef<Num> counters, ArrayRef<Element> current) {
                    return body(asCoordinates(counters, shape), current);
                  });
}

Nums foldOverRest(Num begin, Num end, int64_t lanes, ArrayRef<Num> state,
                  function_ref<Nums(Num, int64_t, ArrayRef<Num>)> body) {
  Emitter &b = begin.emitter();
  Nums current(state);
  // Each width is another copy of the body's code.
  for (int64_t width : {lanes % 16 == 0 ? 8 : lanes % 8 == 0 ? 4 : 0, 1}) {
    if (width == 0 || lanes == 1)
      continue;
    Num count = (end - begin) / width;
    current = b.loop(b.integer(0), count, current,
                     [&](Num number, ArrayRef<Num> before) {
                       return body(begin + number * width, width, before);
                     });
    begin = begin + count * width;
  }
  return current;
}

} // namespace rp
