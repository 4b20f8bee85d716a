// Follows each infinity or NaN to the op at which it becomes finite again.

#include "OverflowTracker.h"

#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {

SmallVector<OverflowTracker::Lost>
OverflowTracker::lostInOperandsOf(Value value) const {
  SmallVector<Lost> found;
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t i = 0; i < reached.size(); ++i) {
    Operation *op = reached[i].getDefiningOp();
    if (auto own = lost.find(reached[i]); i > 0 && own != lost.end())
      llvm::append_range(found, own->second);
    else if (op && (isPointwise(op) || isa<ReshapeOp>(op)))
      for (Value operand : op->getOperands())
        if (isFloat(elementOf(operand)) && countOf(operand) == countOf(value))
          reached.insert(operand);
  }
  return found;
}

void OverflowTracker::observe(Value value, const ArrayView &got,
                              const ArrayView &exact,
                              const ElementStatistics &elements,
                              const Distance &distance, bool isExtraClamp) {
  constexpr size_t mostFollowed = 4096;
  if (damaged)
    return;
  if (hasLostAny) {
    // An error in a value that is tiny beside the others does no harm.
    double typical =
        distance.referenceNorm / std::sqrt(static_cast<double>(got.size()));
    for (auto [at, operand] : lostInOperandsOf(value)) {
      double mine = got.valueAt(at),
             theirs = isExtraClamp ? operand : exact.valueAt(at);
      if (std::isfinite(mine) &&
          std::abs(mine - theirs) >
              harmfulError * std::max(std::abs(theirs), typical)) {
        damaged = value;
        damage = {mine, theirs};
        return;
      }
    }
  }
  SmallVector<Lost, 0> &own = lost[value];
  own.clear();
  if (elements.first[ElementStatistics::Infinity] < 0 &&
      elements.first[ElementStatistics::NaN] < 0)
    return;
  hasLostAny = true;
  for (int64_t at = 0; at < got.size() && own.size() < mostFollowed; ++at)
    if (!std::isfinite(got.valueAt(at)) && std::isfinite(exact.valueAt(at)))
      own.push_back({at, exact.valueAt(at)});
}

} // namespace rp
