// Matches the values of a model with those of a reference model.

#include "ValueMatching.h"

#include "mlir/IR/Matchers.h"
#include "rp/Sites/Names.h"
#include "rp/Sites/Sites.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

using ValuesByKind = llvm::MapVector<std::string, SmallVector<Value, 1>,
                                     llvm::StringMap<unsigned>>;

/// Groups the values by layer, name and shape. Conversions, and the steps
/// inside a PyTorch op, depend on the model's types, so they are left out.
ValuesByKind valuesByKind(const LayerStructure &structure) {
  ValuesByKind kinds;
  auto add = [&](const Twine &name, Value value) {
    if (isFloat(elementOf(value)))
      kinds[llvm::formatv("{0} {1:$[x]}", name.str(),
                          llvm::iterator_range(shapeOf(value)))]
          .push_back(value);
  };
  func::FuncOp function = structure.function;
  for (Value argument : function.getArguments())
    add("argument " + pathOf(argument), argument);
  bool isPyTorch = hasMark(function->getParentOp(), mark::pytorch);
  for (Operation *op : structure.ops) {
    auto name = originLocOf(op)->findInstanceOf<NameLoc>();
    if (op->getNumResults() != 1 || structure.isInput(op->getResult(0)) ||
        op->hasTrait<trait::MovesOnly>() || hasMark(op, mark::inside) ||
        (isa<ConvertOp, RoundingOpInterface>(op) && mainOpOf(op) == op))
      continue;
    add(structure.layerOf(op) + " " +
            (isPyTorch && name ? name.getName().getValue()
                               : mainOpOf(op)->getName().getStringRef()),
        op->getResult(0));
  }
  return kinds;
}

void pairConstants(Operation *mine, Operation *theirs, ValueMatches &found) {
  if (mine->getName() != theirs->getName())
    return;
  for (auto [own, other] :
       llvm::zip(mine->getOperands(), theirs->getOperands())) {
    auto first = originOf(own).getDefiningOp<ConstantOp>(),
         second = originOf(other).getDefiningOp<ConstantOp>();
    if (!first || !second || !isFloat(elementOf(first)) ||
        !isFloat(elementOf(second)) || shapeOf(first) != shapeOf(second))
      continue;
    // Several of the reference's constants may round to the same one. Prefer
    // one that is not zero, since it shows what was lost.
    Value &known = found[first];
    if (!known || matchPattern(known, m_AnyZeroFloat()))
      known = second;
  }
}

} // namespace

ValueMatches matchValues(const LayerStructure &model,
                         const LayerStructure &reference,
                         bool matchesConstantsOnly) {
  ValueMatches found;
  ValuesByKind theirs = valuesByKind(reference);
  for (const auto &[kind, values] : valuesByKind(model)) {
    const SmallVector<Value, 1> &others = theirs[kind];
    if (others.size() != values.size())
      continue;
    for (auto [own, other] : llvm::zip_equal(values, others)) {
      if (!matchesConstantsOnly)
        found[own] = other;
      if (own.getDefiningOp())
        pairConstants(mainOpOf(own.getDefiningOp()),
                      mainOpOf(other.getDefiningOp()), found);
    }
  }
  // Layers with the same name are compared even if their ops differ.
  for (const auto &[name, layer] : model.layers)
    if (Value other = reference.outputLike(name, layer.output);
        other && !matchesConstantsOnly && !name.empty())
      found.try_emplace(layer.output, other);
  return found;
}

} // namespace rp
