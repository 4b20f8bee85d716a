#include "Evaluator.h"

#include "Contraction.h"
#include "Emit/Rounding.h"
#include "Pointwise.h"
#include "Transforms/KernelKinds.h"
#include "llvm/Support/FormatVariadic.h"

namespace rp {
namespace {

/// Code is only appended, so a block's values are usable within it.
bool encloses(Block *outer, Block *inner) {
  while (inner && inner != outer)
    inner = inner->getParentOp() ? inner->getParentOp()->getBlock() : nullptr;
  return inner;
}

} // namespace

bool Evaluator::supports(Operation *op) {
  if (auto round = dyn_cast<RoundOp>(op)) {
    std::optional<Format> format = round.getStaticFormat();
    return !format || !format->isBlock();
  }
  return isPointwise(op) || isView(op) || isContraction(op) ||
         isa<ConstantOp, FormatOp, IotaOp, PadOp, ConcatenateOp, GatherOp,
             BitcastConvertOp, OptimizationBarrierOp, MapOp, ReduceOp,
             ReduceWindowOp>(op);
}

void Evaluator::remember(Value tensor, const Index &index,
                         const Element &value) {
  known[tensor].push_back({index, value, b.getInsertionBlock()});
}

void Evaluator::prefetch(Value tensor, const Buffer &buffer,
                         const Index &read) {
  // The hardware's prefetcher stops at the end of each page.
  constexpr int64_t leastStreamedBytes = 8 << 20, bytesAhead = 2048;
  int64_t bytes = totalBytes(typeOf(tensor)),
          width = bytesOf(elementOf(tensor));
  int64_t distance = prefetchDistance.value_or(
      bytes >= leastStreamedBytes ? bytesAhead / width : 0);
  if (distance == 0 || !isa<BlockArgument>(tensor) ||
      bytes <= lowering.target.l2CacheBytes)
    return;
  for (int64_t lane = 0; lane < read.laneCount(); lane += cacheLine / width)
    buffer.prefetch(b, read.first() + (distance + lane));
}

Element Evaluator::at(Value tensor, const Index &wanted) {
  if (countOf(tensor) == 0)
    return zeroElement(b, elementOf(tensor));
  Index index = countOf(tensor) == 1 ? Index() : wanted;
  for (const Known &entry : llvm::reverse(known[tensor]))
    if (entry.index == index && encloses(entry.block, b.getInsertionBlock()))
      return entry.value;

  if (auto stored = storage.find(tensor); stored != storage.end()) {
    const Storage &place = stored->second;
    if (Index offset = index - place.first;
        isa<BlockArgument>(tensor) || offset.isWithin(place.count)) {
      if (offset.stride() == 1)
        prefetch(tensor, place.buffer, offset);
      Element value = place.buffer.load(b, offset);
      remember(tensor, index, value);
      return value;
    }
  }

  auto result = cast<OpResult>(tensor);
  if (auto barrier = dyn_cast<OptimizationBarrierOp>(result.getOwner()))
    return at(barrier.getOperand(result.getResultNumber()), index);
  Location outer = b.getLoc();
  b.setLoc(result.getLoc());
  Elements values = compute(result.getOwner(), index);
  b.setLoc(outer);
  for (auto [each, value] :
       llvm::zip_equal(result.getOwner()->getResults(), values))
    remember(each, index, value);
  return values[result.getResultNumber()];
}

Elements Evaluator::compute(Operation *op, const Index &index) {
  if (isPointwise(op))
    return {computePointwise(op, index)};
  if (isContraction(op))
    return {Contraction(op).sumDirectly(*this, index)};
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return isRowReduction(op) && index.isUniform()
               ? Elements{reduceRow(reduce, index)}
               : reduceInOrder(reduce, index);
  if (auto windowed = dyn_cast<ReduceWindowOp>(op))
    return reduceWindow(windowed, index);
  if (auto map = dyn_cast<MapOp>(op))
    return apply(map.getBody(),
                 llvm::map_to_vector(map.getInputs(),
                                     [&](Value x) { return at(x, index); }),
                 index);
  return {computeMove(op, index)};
}

Element Evaluator::computePointwise(Operation *op, const Index &index) {
  if (auto round = dyn_cast<RoundOp>(op))
    return computeRound(round, at(round.getOperand(), index).value, index);
  return emitPointwise(op, llvm::map_to_vector(op->getOperands(), [&](Value x) {
                         return at(x, index);
                       }));
}

Num Evaluator::computeRound(RoundOp op, Num x, const Index &index) {
  auto type = cast<FloatType>(elementOf(op));
  Index element = regionStep.value_or(index);
  if (op.mayBeStochastic())
    x = x.splat(element.laneCount());
  auto random = [&] { return randomBits(op, element); };
  if (std::optional<Format> format = op.getStaticFormat())
    return emitRounding(x, type, *format, random);
  int64_t row = formatOperandRow(layoutOf(type)) * Grid::NumFields;
  Nums grid;
  for (int64_t field = 0; field < Grid::NumFields; ++field)
    grid.push_back(at(op.getFormatOperand(), row + field).value);
  // The code for every mode is long, so all sites share one copy of it.
  return emitRounding(x, type, grid, random, [&] {
    Num bits = b.choose(
        grid[Grid::Mode] == static_cast<int>(RoundingMode::Stochastic),
        [&] { return random().splat(x.lanes()); },
        [&] { return b.integer(0, 32).splat(x.lanes()); });
    SmallVector<Value> operands{x.value(), bits.value()};
    for (Num field : grid)
      operands.push_back(field.value());
    return b.wrap(func::CallOp::create(
                      b, getRounder(ValueRange(operands).getTypes()), operands)
                      .getResult(0));
  });
}

func::FuncOp Evaluator::getRounder(TypeRange arguments) {
  Type type = arguments.front();
  auto vector = dyn_cast<VectorType>(type);
  std::string name =
      llvm::formatv("round_{0}x{1}", vector ? vector.getNumElements() : 1,
                    getElementTypeOrSelf(type));
  func::FuncOp rounder =
      lowering.getHelper(name, arguments, [](Emitter &inner, Block &entry) {
        auto all =
            llvm::map_to_vector(entry.getArguments(), [&](Value argument) {
              return inner.wrap(argument);
            });
        return Nums{emitRounding(all[0], cast<FloatType>(all[0].elementType()),
                                 ArrayRef(all).drop_front(2),
                                 [&] { return all[1]; })};
      });
  // Registers are then spilled around the call, and not in the loop at large.
  rounder->setAttr("passthrough", b.getStrArrayAttr({"cold"}));
  return rounder;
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
  // In order, so that a long region makes no deep recursion.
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
  Coordinates coordinates(shape.size());
  std::function<Nums(size_t, ArrayRef<Num>)> nest = [&](size_t dim,
                                                        ArrayRef<Num> parts) {
    if (dim == shape.size())
      return flatten(body(coordinates, unflatten(parts, state)));
    return b.loop(b.integer(0), b.integer(shape[dim]), parts,
                  [&](Num counter, ArrayRef<Num> current) {
                    coordinates[dim] = Index::variable(counter, shape[dim] - 1);
                    return nest(dim + 1, current);
                  });
  };
  return unflatten(nest(0, flatten(state)), state);
}

} // namespace rp
