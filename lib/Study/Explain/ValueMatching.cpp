// Which values of a reference model stand for which of the model's.

#include "ValueMatching.h"

#include "mlir/IR/Matchers.h"
#include "rp/Transforms/Names.h"
#include "rp/Transforms/Sites.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

using ValuesByKind = llvm::MapVector<std::string, SmallVector<Value, 1>,
                                     llvm::StringMap<unsigned>>;

/// The ops that convert, and the steps within one of PyTorch's ops, depend on
/// the types, and so are left out.
ValuesByKind valuesByKind(const Outline &outline) {
  ValuesByKind kinds;
  auto add = [&](const Twine &name, Value value) {
    if (isFloat(elementOf(value)))
      kinds[llvm::formatv("{0} {1:$[x]}", name.str(),
                          llvm::iterator_range(shapeOf(value)))]
          .push_back(value);
  };
  func::FuncOp function = outline.function;
  for (Value argument : function.getArguments())
    add("argument " + pathOf(argument), argument);
  bool isPyTorch = hasMark(function->getParentOp(), mark::pytorch);
  for (Operation *op : outline.ops) {
    auto name = originLocOf(op)->findInstanceOf<NameLoc>();
    if (op->getNumResults() != 1 || outline.isGiven(op->getResult(0)) ||
        op->hasTrait<trait::MovesOnly>() || hasMark(op, mark::inside) ||
        (isa<ConvertOp, RoundingOpInterface>(op) && mainOpOf(op) == op))
      continue;
    add(outline.layerOf(op) + " " +
            (isPyTorch && name ? name.getName().getValue()
                               : mainOpOf(op)->getName().getStringRef()),
        op->getResult(0));
  }
  return kinds;
}

void pairConstants(Operation *mine, Operation *theirs, Counterparts &found) {
  if (mine->getName() != theirs->getName())
    return;
  for (auto [own, other] :
       llvm::zip(mine->getOperands(), theirs->getOperands())) {
    auto first = originOf(own).getDefiningOp<ConstantOp>(),
         second = originOf(other).getDefiningOp<ConstantOp>();
    if (!first || !second || !isFloat(elementOf(first)) ||
        !isFloat(elementOf(second)) || shapeOf(first) != shapeOf(second))
      continue;
    // Constants that have become equal are one, and a zero tells the least.
    Value &known = found[first];
    if (!known || matchPattern(known, m_AnyZeroFloat()))
      known = second;
  }
}

} // namespace

Counterparts findCounterparts(const Outline &model, const Outline &reference,
                              bool pairsConstantsAlone) {
  Counterparts found;
  ValuesByKind theirs = valuesByKind(reference);
  for (const auto &[kind, values] : valuesByKind(model)) {
    const SmallVector<Value, 1> &others = theirs[kind];
    if (others.size() != values.size())
      continue;
    for (auto [own, other] : llvm::zip_equal(values, others)) {
      if (!pairsConstantsAlone)
        found[own] = other;
      if (own.getDefiningOp())
        pairConstants(mainOpOf(own.getDefiningOp()),
                      mainOpOf(other.getDefiningOp()), found);
    }
  }
  // Layers of one name are compared, whatever ops they have.
  for (const auto &[name, layer] : model.layers)
    if (Value other = reference.outputLike(name, layer.output);
        other && !pairsConstantsAlone && !name.empty())
      found.try_emplace(layer.output, other);
  return found;
}

} // namespace rp
