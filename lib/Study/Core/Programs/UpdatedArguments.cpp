// Finds the results that are updated values of arguments, as in a training
// step.

#include "UpdatedArguments.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Sites/Sites.h"

using namespace mlir;

namespace rp {
namespace {

/// A value that a result comes from, and whether it is scaled or added to on
/// the way to that result.
using Term = std::pair<Value, int>;

/// Whether multiplying by `factor` could be a decay. A constant far from 1 is a
/// change of units instead.
bool mayDecay(Value factor) {
  auto constant = dyn_cast_if_present<FloatAttr>(getSplatElement(factor));
  return !constant || std::abs(constant.getValueAsDouble() - 1) < 0.5;
}

/// Returns the operands from which the term's value may mainly come.
SmallVector<Term> stepBack(Term term) {
  auto [value, isMoved] = term;
  SmallVector<Term> terms;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *parent = argument.getOwner()->getParentOp();
    if (isa<WhileOp, FusionOp>(parent))
      terms.emplace_back(parent->getOperand(argument.getArgNumber()), isMoved);
    return terms;
  }
  Operation *op = value.getDefiningOp();
  unsigned number = cast<OpResult>(value).getResultNumber();
  if (isControlFlow(op) || isa<FusionOp>(op))
    for (Region &region : op->getRegions().drop_front(isa<WhileOp>(op)))
      terms.emplace_back(returnedBy(region)[number], isMoved);
  else if (Value origin = originOf(value); origin != value)
    terms.emplace_back(origin, isMoved);
  else if (isa<AddOp, SubtractOp>(op))
    for (unsigned side : {0, 1})
      terms.emplace_back(op->getOperand(side),
                         isMoved || !getSplatElement(op->getOperand(1 - side)));
  else if (isa<ScatterOp>(op))
    terms.emplace_back(op->getOperand(number), true);
  else if (isa<DivideOp>(op))
    terms.emplace_back(op->getOperand(0),
                       isMoved || mayDecay(op->getOperand(1)));
  else if (isa<MultiplyOp>(op))
    for (unsigned side : {0, 1})
      terms.emplace_back(op->getOperand(side),
                         isMoved || mayDecay(op->getOperand(1 - side)));
  else if (isa<SelectOp, ClampOp, MaximumOp, MinimumOp>(op))
    for (Value operand : op->getOperands())
      terms.emplace_back(operand, isMoved);
  return terms;
}

} // namespace

UpdatedArguments findUpdatedArguments(func::FuncOp function) {
  constexpr size_t mostTerms = 128;
  UpdatedArguments updates;
  for (Value result : returnedBy(function.getBody())) {
    SmallVector<int64_t, 2> &found = updates.emplace_back();
    SetVector<Term> terms;
    if (isFloat(elementOf(result)))
      terms.insert({result, false});
    for (size_t i = 0; i < std::min(terms.size(), mostTerms); ++i) {
      auto [value, isMoved] = terms[i];
      auto argument = dyn_cast<BlockArgument>(value);
      if (argument && argument.getOwner() == &function.front() && isMoved &&
          argument.getType() == result.getType())
        found.push_back(argument.getArgNumber());
      terms.insert_range(stepBack({value, isMoved}));
    }
  }
  return updates;
}

} // namespace rp
