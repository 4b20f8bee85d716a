// Finds the ops that compute a large matrix of scores, and those that reduce
// it.

#include "Scores.h"

using namespace mlir;

namespace rp {
namespace {

/// Smaller scores would not repay the time to compile a loop.
constexpr int64_t leastScoreBytes = 8 << 20;
/// With longer sums, computing the scores again costs more than storing them.
constexpr int64_t mostChannels = 512;
constexpr size_t mostScoreOps = 512;

/// Whether the op is a dot whose result is much larger than its operands.
bool makesScores(Operation *op) {
  if (!isa<DotGeneralOp>(op) || !isStatic(op) ||
      !isFloat(elementOf(op->getResult(0))) || !isMemoryEffectFree(op))
    return false;
  MatrixSizes size = MatrixSizes::of(op);
  return size.depth > 0 && size.depth <= mostChannels &&
         2 * size.depth <= std::min(size.rows, size.columns);
}

/// Whether each element of the result comes from one element of `x`.
bool mapsOneToOne(Operation *op, Value x) {
  return op->getNumResults() == 1 && isMemoryEffectFree(op) && isStatic(op) &&
         (isPointwise(op) ||
          isa<BroadcastInDimOp, DequantizeOp, ReduceOp, ReshapeOp, TransposeOp>(
              op)) &&
         countOf(op->getResult(0)) == countOf(x);
}

class ScoreFinder {
public:
  explicit ScoreFinder(Operation *dot) : block(dot->getBlock()) {
    found.ofFirstDot = digitsOfScores(dot, 0);
    add(dot->getResult(0), found.ofFirstDot);
  }

  bool run() {
    // NOLINTNEXTLINE(modernize-loop-convert): the loop adds to `values`.
    for (size_t i = 0; i < values.size(); ++i)
      if (i == mostScoreOps || !followUses(values[i]) ||
          !followOperands(values[i]))
        return false;
    llvm::sort(found.sinks, std::mem_fn(&Operation::isBeforeInBlock));
    return llvm::any_of(found.sinks, isContraction);
  }

  Scores found;
  SmallVector<Value> values;

private:
  bool add(Value x, const std::optional<Digits> &digits) {
    if (!digits)
      return false;
    auto [entry, isNew] = found.digits.try_emplace(x, *digits);
    if (isNew)
      values.push_back(x);
    return entry->second == *digits;
  }

  bool followUses(Value x) {
    return llvm::all_of(x.getUses(), [&](OpOperand &use) {
      Operation *op = use.getOwner();
      if (op->getBlock() != block)
        return false;
      std::optional<Digits> after =
          carry(op, use.getOperandNumber(), theResult, found.digits.at(x));
      if (mapsOneToOne(op, x))
        return add(op->getResult(0), after);
      if (!after || !isa<DotGeneralOp, ReduceOp>(op) ||
          op->getNumResults() != 1 || !isMemoryEffectFree(op) ||
          use.getOperandNumber() > 1 || llvm::is_contained(found.sinks, op) ||
          2 * countOf(op->getResult(0)) > countOf(x))
        return false;
      found.sinks.push_back(op);
      return true;
    });
  }

  /// A backward pass multiplies the weights by the result of another dot.
  bool followOperands(Value x) {
    Operation *op = x.getDefiningOp();
    return llvm::all_of(op->getOpOperands(), [&](OpOperand &use) {
      return !mapsOneToOne(op, use.get()) || !comesFromDot(use.get(), 0) ||
             add(use.get(), carry(op, theResult, use.getOperandNumber(),
                                  found.digits.at(x)));
    });
  }

  bool comesFromDot(Value x, size_t depth) {
    Operation *op = x.getDefiningOp();
    if (found.contains(x))
      return true;
    if (!op || op->getBlock() != block || depth == mostScoreOps ||
        unrelated.contains(x))
      return false;
    if (makesScores(op) || llvm::any_of(op->getOperands(), [&](Value operand) {
          return mapsOneToOne(op, operand) && comesFromDot(operand, depth + 1);
        }))
      return true;
    unrelated.insert(x);
    return false;
  }

  Block *block;
  DenseSet<Value> unrelated;
};

/// Looks for a condition that has at least `area` independent elements.
struct ConditionFinder {
  /// How many elements `x` has at most, apart from those that repeat others.
  int64_t visit(Value x, size_t depth = 0) {
    if (auto known = counts.find(x); known != counts.end())
      return known->second;
    Operation *op = x.getDefiningOp();
    int64_t count = countOf(x);
    bool isDerived =
        op && depth < mostScoreOps &&
        (isPointwise(op) ||
         isa<BroadcastInDimOp, ReshapeOp, SliceOp, TransposeOp>(op));
    if (getSplatElement(x)) {
      count = 1;
    } else if (auto iota = dyn_cast_if_present<IotaOp>(op)) {
      count = shapeOf(x)[iota.getIotaDimension()];
    } else if (isDerived) {
      uint64_t combined = 1;
      for (Value operand : op->getOperands())
        combined = llvm::SaturatingMultiply<uint64_t>(
            combined, visit(operand, depth + 1));
      count = static_cast<int64_t>(std::min<uint64_t>(combined, count));
    }
    isFound |= count >= area &&
               (isDerived ? isa<CompareOp>(op) : elementOf(x).isInteger(1));
    return counts[x] = count;
  }

  int64_t area;
  bool isFound = false;
  DenseMap<Value, int64_t> counts = DenseMap<Value, int64_t>();
};

} // namespace

bool Scores::hasMaskOfPairs() const {
  ConditionFinder finder{extentOf(ScoreAxis::Rows) *
                         extentOf(ScoreAxis::Columns)};
  for (Value x : llvm::make_first_range(digits))
    if (isa<AddOp, SelectOp>(x.getDefiningOp()))
      for (Value operand : x.getDefiningOp()->getOperands())
        if (!contains(operand))
          finder.visit(operand);
  return finder.isFound;
}

OpOperand &Scores::reducedBy(Operation *sink) const {
  return sink->getOpOperand(contains(sink->getOperand(0)) ? 0 : 1);
}

Digits Scores::digitsAfter(Operation *sink) const {
  OpOperand &use = reducedBy(sink);
  return carry(sink, use.getOperandNumber(), theResult, digits.at(use.get()))
      .value_or(Digits());
}

void Scores::forEach(ModuleOp module, Sizes &sizes,
                     function_ref<void(Scores &)> visit) {
  SmallVector<Operation *> dots;
  module.walk([&](DotGeneralOp dot) {
    if (!makesScores(dot) || dot->getParentOfType<FusionOp>() ||
        isInScalarRegion(dot))
      return;
    MatrixSizes size = MatrixSizes::of(dot);
    if (sizes.typical(totalBytes(typeOf(dot))) >= leastScoreBytes ||
        (sizes.isSymbolic(size.rows) && sizes.isSymbolic(size.columns)))
      dots.push_back(dot);
  });
  DenseSet<Value> seen;
  for (Operation *dot : dots) {
    if (seen.contains(dot->getResult(0)))
      continue;
    ScoreFinder finder(dot);
    bool isFound = finder.run();
    seen.insert_range(finder.values);
    Scores &scores = finder.found;
    scores.bytes = sizes.typical(totalBytes(typeOf(dot->getResult(0))));
    scores.headBytes = sizes.typical(totalBytes(typeOf(dot->getResult(0))) /
                                     scores.extentOf(ScoreAxis::Heads));
    // A layer's weights are large too, but have neither heads nor a softmax.
    if (isFound && (scores.extentOf(ScoreAxis::Heads) > 1 ||
                    llvm::any_of(finder.values, [](Value x) {
                      return isa<ExpOp, Exp2Op>(x.getDefiningOp());
                    })))
      visit(scores);
  }
}

} // namespace rp
