// Builds the reference with a switch for each layer of the model.

#include "LayerSwaps.h"

#include "../../Core/Programs/SwitchableRoundings.h"
#include "../Widening.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Sites/Attention.h"
#include "rp/Transforms/Inputs.h"

using namespace mlir;

namespace rp {
namespace {

Block &bodyOf(const ModelView &model) {
  return model.structure.function->getRegion(0).front();
}

bool dependsOnData(const ModelView &model, Operation &op) {
  return op.getNumResults() > 0 && !model.fixed.contains(op.getResult(0));
}

/// The layers that round or quantize, or that read a weight which is rounded
/// or quantized.
llvm::StringSet<> findRoundedLayers(const ModelView &model) {
  llvm::StringSet<> layers;
  DenseSet<Value> roundedWeights;
  for (Operation &op : bodyOf(model)) {
    bool rounds = llvm::any_of(
        inputsOf(&op), [&](Value x) { return roundedWeights.contains(x); });
    op.walk([&](Operation *each) {
      rounds |= isa<RoundingOpInterface, QuantizeOp, DequantizeOp>(each) ||
                each->hasAttr(accumulateAttrName) ||
                each->hasAttr(kernelAttrName);
    });
    if (rounds && dependsOnData(model, op))
      layers.insert(model.structure.layerOf(&op));
    else if (rounds)
      roundedWeights.insert_range(op.getResults());
  }
  return layers;
}

/// The values that enter and that leave one layer, in the order in which they
/// are computed.
using Crossings = std::array<SetVector<Value>, 2>;

llvm::StringMap<Crossings> crossingsOf(const ModelView &model) {
  const LayerStructure &structure = model.structure;
  llvm::StringMap<Crossings> crossings;
  for (Operation &op : bodyOf(model))
    for (Value x : op.getResults()) {
      // A mask's value depends on the model's type, so each keeps its own.
      if (model.fixed.contains(x) || structure.isInput(x) ||
          structure.masks.floorOf(x))
        continue;
      for (Operation *user : x.getUsers())
        if (StringRef from = structure.layerOf(&op),
            to = structure.layerOf(bodyOf(model).findAncestorOpInBlock(*user));
            from != to && !isa<func::ReturnOp>(user)) {
          crossings[to][0].insert(x);
          crossings[from][1].insert(x);
        }
    }
  return crossings;
}

/// The values that an attention kernel never stores, and so cannot exchange.
DenseSet<Value> findInsidesOfKernels(const ModelView &model) {
  DenseSet<Value> insides;
  for (Operation &op : bodyOf(model))
    if (op.hasAttr(kernelAttrName)) {
      Attention attention = llvm::cantFail(Attention::of(&op));
      for (Operation *inner : attention.inner)
        insides.insert_range(inner->getResults());
      insides.insert_range(attention.weights);
    }
  return insides;
}

bool areInterchangeable(Value x, Value y) {
  return shapeOf(x) == shapeOf(y) &&
         (elementOf(x) == elementOf(y) ||
          (isFloat(elementOf(x)) && isFloat(elementOf(y))));
}

} // namespace

void LayerSwaps::findAnchors(const WeightComparison &weights) {
  ValueMatches matches =
      matchValues(model.structure, reference.structure, false);
  llvm::StringMap<Crossings> mine = crossingsOf(model),
                             theirs = crossingsOf(reference);
  // This also pairs integers, such as the choices of a router, and values whose
  // ops differ.
  for (const auto &[layer, crossings] : mine)
    for (auto [own, other] : llvm::zip_equal(crossings, theirs[layer]))
      if (std::ranges::equal(own, other, areInterchangeable))
        for (auto [x, y] : llvm::zip_equal(own, other))
          anchors.try_emplace(x, y);
  for (const auto &[layer, crossings] : mine)
    for (Value value : crossings[1])
      if (Value other = matches.lookup(value);
          other && other.getDefiningOp() &&
          other.getParentBlock() == &bodyOf(reference))
        anchors.try_emplace(value, other);
  for (Value value : weights.rescaledValues(model))
    anchors.erase(value);
  DenseSet<Value> insides = findInsidesOfKernels(model);
  insides.insert_range(findInsidesOfKernels(reference));
  for (auto [own, other] : llvm::make_early_inc_range(anchors))
    if (insides.contains(own) || insides.contains(other))
      anchors.erase(own);
  for (auto [own, other] : results)
    anchors[bodyOf(model).getTerminator()->getOperand(own)] =
        bodyOf(reference).getTerminator()->getOperand(other);
}

std::vector<size_t> LayerSwaps::switchesAfter(ArrayRef<Operation *> ops) {
  std::vector<size_t> numbers;
  SetVector<Operation *> reached(ops.begin(), ops.end());
  for (size_t i = 0; i < reached.size(); ++i)
    for (Value result : reached[i]->getResults())
      if (anchors.contains(result))
        numbers.push_back(
            switched.insert({result, switched.size()}).first->second);
      else
        for (Operation *user : result.getUsers())
          reached.insert(bodyOf(model).findAncestorOpInBlock(*user));
  llvm::sort(numbers);
  return numbers;
}

LayerSwaps::LayerSwaps(const ModelView &model, const ModelView &reference,
                       const WeightComparison &weights,
                       ArrayRef<std::pair<unsigned, unsigned>> results)
    : model(model), reference(reference), results(results) {
  llvm::StringSet<> rounded = findRoundedLayers(model);
  rounded.insert_range(findRoundedLayers(reference).keys());
  llvm::MapVector<StringRef, SmallVector<Operation *>> differing;
  for (Operation &op : bodyOf(model))
    if (StringRef layer = model.structure.layerOf(&op);
        dependsOnData(model, op) &&
        (rounded.contains(layer) || weights.differing.contains(layer)))
      differing[layer].push_back(&op);
  if (differing.empty())
    return;
  findAnchors(weights);

  for (const auto &[layer, ops] : differing)
    reaches.emplace_back(layer, switchesAfter(ops));
  for (const auto &[layer, switches] : reaches) {
    // A norm that was only rescaled loses nothing, and so has no cost.
    if (switches.empty() ||
        (weights.rescaled.contains(layer) && !rounded.contains(layer) &&
         !weights.errors.contains(layer)))
      continue;
    auto same = std::ranges::find(swaps, switches, &Swap::switches);
    (same == swaps.end() ? swaps.emplace_back(Swap{{}, switches}) : *same)
        .layers.emplace_back(layer);
  }
}

void LayerSwaps::add(StringRef layer) {
  SmallVector<Operation *> ops;
  for (Operation &op : bodyOf(model))
    if (dependsOnData(model, op) && model.structure.layerOf(&op) == layer)
      ops.push_back(&op);
  size_t known = switched.size();
  std::vector<size_t> switches = switchesAfter(ops);
  if (switched.size() > known) {
    reaches.emplace_back(layer, switches);
    swaps.push_back({{layer.str()}, switches});
  }
}

void LayerSwaps::join(ArrayRef<std::string> layers) {
  Swap *joined = nullptr;
  for (Swap &swap : swaps) {
    if (std::ranges::find_first_of(swap.layers, layers) == swap.layers.end())
      continue;
    if (!joined) {
      joined = &swap;
      continue;
    }
    llvm::append_range(joined->layers, std::exchange(swap.layers, {}));
    llvm::append_range(joined->switches, swap.switches);
  }
  llvm::erase_if(swaps, [](const Swap &swap) { return swap.layers.empty(); });
}

std::vector<std::string> LayerSwaps::othersIn(const Swap &swap) const {
  std::vector<std::string> others;
  for (const auto &[layer, switches] : reaches)
    if (!llvm::is_contained(swap.layers, layer) &&
        std::ranges::find_first_of(switches, swap.switches) != switches.end())
      others.emplace_back(layer);
  return others;
}

OwningOpRef<ModuleOp> LayerSwaps::build() const {
  func::FuncOp source = reference.structure.function;
  TensorBuilder b(source.getLoc(), source.getContext());
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToEnd(module->getBody());
  auto function = func::FuncOp::create(b, "main", b.getFunctionType({}, {}));
  Block *body = function.addEntryBlock();
  b.setInsertionPointToEnd(body);
  IRMapping arguments, current;
  for (const ModelView *side : {&model, &reference})
    for (Value x : bodyOf(*side).getArguments())
      arguments.map(x, body->addArgument(x.getType(), x.getLoc()));
  Value settings = body->addArgument(
      RankedTensorType::get({std::ssize(switched)}, b.getI8Type()), b.getLoc());

  // In 16 bits, any change gives all later layers other rounding errors, and
  // that noise would hide a small cost. A rounded reference must stay as it is.
  bool widens = findRoundedLayers(reference).empty();
  for (Value x : source.getArguments())
    current.map(x, b.convert(arguments.lookup(x),
                             widens ? widened(elementOf(x)) : elementOf(x)));

  auto swapIn = [&](Value anchor, size_t number) {
    auto isStart = [&](Value x) {
      return x != anchor && current.contains(anchors.lookup(x));
    };
    IRMapping mapping;
    for (Value x : sourcesOf(anchor, isStart))
      if (isStart(x))
        mapping.map(x, b.convert(current.lookup(anchors.at(x)), elementOf(x)));
      else if (arguments.contains(x))
        mapping.map(x, arguments.lookup(x));
    Value theirs = current.lookup(anchors.at(anchor)),
          own = b.convert(cloneSources(b, anchor, mapping), elementOf(theirs));
    current.map(anchors.at(anchor),
                buildSwitch(b, settings, number, 1, own, theirs));
  };
  DenseMap<Operation *, SmallVector<std::pair<Value, size_t>, 1>> after;
  for (auto [anchor, number] : switched)
    after[anchors.at(anchor).getDefiningOp()].emplace_back(anchor, number);
  for (Operation &op : source.front().without_terminator()) {
    b.setLoc(op.getLoc());
    if (widens)
      cloneWidened(b, &op, current);
    else
      b.clone(op, current);
    for (auto [anchor, number] : after.lookup(&op))
      swapIn(anchor, number);
  }
  auto end = func::ReturnOp::create(
      b, llvm::map_to_vector(results, [&](std::pair<unsigned, unsigned> pair) {
        return current.lookup(returnedBy(source.getBody())[pair.second]);
      }));
  function.setFunctionType(
      b.getFunctionType(body->getArgumentTypes(), end.getOperandTypes()));
  return module;
}

} // namespace rp
