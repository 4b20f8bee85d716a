// Attention masks, whose huge negative values stand for "leave this out".

#include "rp/Sites/Masks.h"

#include "Roles.h"

#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {
namespace {

/// BERT masks with `mildestMask`. A constant at or below `plainMask`, or equal
/// to f16's minimum, can be a mask without reaching a softmax.
constexpr double mildestMask = -1e4, plainMask = -1e9, leastHalf = -65504;

/// The constant's minimum, if each element is 0 or negative enough to be a
/// mask.
std::optional<double> maskValueOf(ConstantOp op) {
  auto values = dyn_cast<DenseElementsAttr>(op.getValueAttr());
  if (!values || !isFloat(values.getElementType()))
    return std::nullopt;
  double least = 0;
  for (const APFloat &element : values.getValues<APFloat>()) {
    double value = element.convertToDouble();
    if (value != 0 && !Masks::isMaskValue(value))
      return std::nullopt;
    least = std::min(least, value);
    if (values.isSplat())
      break;
  }
  return least < 0 ? std::optional(least) : std::nullopt;
}

/// Whether `value` may consist of ones and zeros, as in `(1 - mask) * -1e9`.
bool isIndicator(Value value) {
  Operation *op = originOf(value).getDefiningOp();
  if (isa_and_present<SubtractOp>(op))
    return llvm::all_of(op->getOperands(), isIndicator);
  return !op || isa<ConstantOp, SelectOp>(op) ||
         !isFloat(elementOf(op->getResult(0)));
}

bool isScores(Value value, int stepsLeft = 4) {
  Operation *op = originOf(value).getDefiningOp();
  return op && (isContraction(op) ||
                (stepsLeft > 0 && isa<AddOp, DivideOp, MultiplyOp>(op) &&
                 llvm::any_of(op->getOperands(), [&](Value operand) {
                   return isScores(operand, stepsLeft - 1);
                 })));
}

/// Traces where the values of a candidate mask flow.
class Flow {
public:
  /// A mask is a splat (`Uniform`), a pattern that is not yet combined with the
  /// scores (`Pattern`), or already combined with them (`Placed`).
  enum Form : int { Uniform, Pattern, Placed };

  Flow(Value source, Form form) {
    reached.insert({source, form});
    // NOLINTNEXTLINE(modernize-loop-convert): the loop adds to it.
    for (size_t i = 0; i < reached.size(); ++i) {
      auto [value, current] = reached[i];
      isPlaced |= current == Placed;
      for (OpOperand &use : value.getUses())
        if (std::optional<Form> next = formAfter(use, Form(current)))
          for (Value successor : successorsOf(use))
            if (isFloat(elementOf(successor)))
              reached.insert({successor, *next});
    }
  }

  SetVector<std::pair<Value, int>> reached;
  bool isPlaced = false, reachesExponential = false, startsMaximum = false;

private:
  std::optional<Form> formAfter(OpOperand &use, Form form) {
    Operation *op = use.getOwner();
    unsigned number = use.getOperandNumber();
    if (isa<SelectOp, PadOp>(op))
      return Placed;
    if (op->hasTrait<trait::MovesOnly>() ||
        op->hasTrait<OpTrait::IsTerminator>() ||
        isa<ConvertOp, RoundingOpInterface>(op))
      return form;
    if (form == Uniform) {
      startsMaximum |= isa<MaximumOp>(op);
      return isa<MultiplyOp>(op) && isIndicator(op->getOperand(1 - number))
                 ? std::optional(Pattern)
                 : std::nullopt;
    }
    reachesExponential |= form == Placed && isa<ExpOp, Exp2Op>(op);
    if (isa<AddOp>(op))
      return Placed;
    bool carries =
        isa<MultiplyOp, MaximumOp, MinimumOp>(op) ||
        (number == 0 && isa<SubtractOp, DivideOp>(op)) ||
        (number == 0 && isa<ReduceOp>(op) &&
         isa_and_present<MaximumOp>(getSoleCombiner(op->getRegion(0))));
    return carries ? std::optional(form) : std::nullopt;
  }
};

} // namespace

// This allows 1% of slack, since bf16 rounds -10000 to -9984.
bool Masks::isMaskValue(double value) { return value <= 0.99 * mildestMask; }

Masks Masks::of(ModuleOp module) {
  Masks masks;
  auto adopt = [&](const Flow &flow, double floor) {
    for (auto [value, form] : flow.reached) {
      double &own = masks.floors.try_emplace(value, floor).first->second;
      own = std::max(own, elementOf(value).isF16()
                              ? std::max(floor, leastHalf / 2)
                              : floor);
    }
  };
  module.walk([&](ConstantOp op) {
    std::optional<double> least = maskValueOf(op);
    if (!least)
      return;
    Flow flow(op, getSplatElement(op) ? Flow::Uniform : Flow::Pattern);
    bool isPlain = *least <= 0.99 * plainMask || *least == leastHalf;
    bool hides = flow.reachesExponential || (isPlain && flow.isPlaced);
    if (hides || (std::isinf(*least) && flow.startsMaximum)) {
      masks.constants[op] = *least;
      if (!hides)
        masks.starts.insert(op);
      adopt(flow, std::max(*least / 2, lowestScore));
    }
  });
  module.walk([&](AddOp op) {
    for (unsigned side : {0, 1}) {
      Value origin = originOf(op->getOperand(side));
      if (!isa<func::FuncOp>(origin.getParentBlock()->getParentOp()) ||
          origin.getDefiningOp() || !isFloat(elementOf(origin)) ||
          !typeOf(origin).hasRank() || rankOf(origin) < 2 ||
          masks.arguments.contains(origin) ||
          !isScores(op->getOperand(1 - side)))
        continue;
      if (Flow flow(origin, Flow::Pattern); flow.reachesExponential) {
        masks.arguments.insert(origin);
        adopt(flow, elementOf(origin).isF16() ? leastHalf / 2 : lowestScore);
      }
    }
  });
  return masks;
}

std::optional<double> Masks::floorOf(Value value) const {
  auto found = floors.find(value);
  // A type under 16 bits cannot hold a mask.
  return found == floors.end() || bitsOf(elementOf(value)) < 16
             ? std::nullopt
             : std::optional(found->second);
}

} // namespace rp
