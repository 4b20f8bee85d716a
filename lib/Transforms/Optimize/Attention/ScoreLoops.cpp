// Computes a large attention in loops over its heads and over blocks of its
// queries or keys, so that its scores are never all held.
//
// Each sum is computed whole within one iteration, so no bit changes. A
// backward pass sums along both axes of the scores, and so takes two loops,
// each of which computes the scores anew.

#include "ScoreLoops.h"

#include "UnmaskedSpan.h"

#include "rp/Dialect/RP/CountedLoop.h"
#include "rp/Dialect/RP/Order.h"
#include "rp/Transforms/Inputs.h"

using namespace mlir;

namespace rp {
namespace {

using enum ScoreAxis;

/// Smaller scores fit in the cache.
constexpr int64_t leastLargeBytes = 16 << 20;
/// A smaller head would not keep the threads busy.
constexpr int64_t leastHeadBytes = 1 << 20;
/// A head of this size is cut into blocks. It must be twice as large if that
/// takes two loops.
constexpr int64_t leastBlockedBytes = 4 << 20;
/// A block of this many rows pays for packing the other operand of each dot.
constexpr int64_t blockRows = 256;
/// With up to `mostShortRows` queries, such blocks would skip too little of a
/// causal mask. A block is then thinner, and has all the heads.
constexpr int64_t thinRows = 64, mostShortRows = 1024;

/// The axes that a loop goes along.
struct LoopAxes {
  bool hasHeads;
  std::optional<ScoreAxis> blocked;
  bool isThin = false;
};

class ScoreLoops {
public:
  ScoreLoops(Scores &scores, Sizes &sizes, DenseMap<int64_t, int64_t> &spans)
      : scores(scores), sizes(sizes), spanSizes(spans), pending(scores.sinks) {}

  void run() {
    if (buildThinLoop())
      return;
    if (scores.bytes < leastLargeBytes && !isSymbolic())
      return;
    bool hasHeads = scores.extentOf(Heads) > 1 && allKeep({Heads}) &&
                    scores.headBytes >= leastHeadBytes;
    if (isWorthBlocking()) {
      // The softmax's own axis goes first, since the other needs its sums.
      ScoreAxis first = axisOfSoftmaxes();
      for (ScoreAxis axis : {first, first == Rows ? Columns : Rows})
        buildLoops({hasHeads, axis});
    }
    if (hasHeads)
      buildLoops({hasHeads, std::nullopt});
  }

private:
  /// The axis that has one softmax for each position. The first sink keeps it.
  ScoreAxis axisOfSoftmaxes() const {
    return scores.keeps(scores.sinks.front(), Rows) ? Rows : Columns;
  }

  bool isSymbolic() const {
    return sizes.isSymbolic(scores.extentOf(Rows)) &&
           sizes.isSymbolic(scores.extentOf(Columns));
  }

  /// Whether each sink keeps one of these axes whole.
  bool allKeep(ArrayRef<ScoreAxis> axes) const {
    return llvm::all_of(scores.sinks, [&](Operation *sink) {
      return llvm::any_of(
          axes, [&](ScoreAxis axis) { return scores.keeps(sink, axis); });
    });
  }

  bool isWorthBlocking() const {
    int64_t rows = scores.extentOf(Rows), columns = scores.extentOf(Columns),
            loops = allKeep({Rows}) || allKeep({Columns}) ? 1 : 2;
    return allKeep({Rows, Columns}) &&
           (isSymbolic() || (std::min(rows, columns) >= 2 * blockRows &&
                             scores.headBytes >= loops * leastBlockedBytes));
  }

  bool suits(Operation *sink, const LoopAxes &axes) const {
    return llvm::is_contained(pending, sink) &&
           (!axes.blocked || scores.keeps(sink, *axes.blocked));
  }

  /// Whether the op keeps apart what each iteration gives it.
  bool passesOn(Operation *op, const LoopAxes &axes) const {
    int64_t least = (axes.hasHeads ? scores.extentOf(Heads) : 1) *
                    (axes.blocked ? scores.extentOf(*axes.blocked) : 1);
    return (isPointwise(op) || isView(op) || isa<DequantizeOp, ReduceOp>(op)) &&
           op->getNumResults() == 1 && isStatic(op) &&
           !llvm::is_contained(scores.sinks, op) &&
           countOf(op->getResult(0)) % least == 0;
  }

  /// `first`, and the later sinks that need no finished result of the loop.
  SinkGroup groupFrom(Operation *first, const LoopAxes &axes) const {
    SinkGroup group;
    DenseSet<Operation *> late;
    for (Value x : llvm::make_first_range(scores.digits))
      group.inner.insert(x.getDefiningOp());
    size_t count = 0;
    for (Operation *op = first;
         op && llvm::any_of(
                   pending,
                   [&](Operation *sink) { return !sink->isBeforeInBlock(op); });
         op = op->getNextNode()) {
      bool depends = false, isLate = false;
      for (Value input : inputsOf(op)) {
        depends |= group.dependents.contains(input.getDefiningOp());
        isLate |= late.contains(input.getDefiningOp());
      }
      bool joins = !isLate && suits(op, axes);
      if (!joins && !depends)
        continue;
      if (!isMemoryEffectFree(op))
        break;
      group.dependents.insert(op);
      if (joins) {
        group.sinks.push_back(op);
        count = group.dependents.size();
      }
      if (joins || (!isLate && passesOn(op, axes)))
        group.inner.insert(op);
      else
        late.insert(op);
    }
    while (group.dependents.size() > count)
      group.dependents.pop_back();
    return group;
  }

  /// Builds one loop for all the sinks, if they suit thin blocks.
  bool buildThinLoop() {
    LoopAxes axes{/*hasHeads=*/false, axisOfSoftmaxes(), /*isThin=*/true};
    int64_t rows = scores.extentOf(*axes.blocked),
            heads = scores.extentOf(Heads);
    if (sizes.isSymbolic(scores.extentOf(Rows) * scores.extentOf(Columns)) ||
        sizes.isSymbolic(heads) || !allKeep({*axes.blocked}) ||
        rows < blockRows || rows > mostShortRows ||
        heads * thinRows < blockRows ||
        scores.bytes / rows * thinRows > leastLargeBytes ||
        !scores.hasMaskOfPairs())
      return false;
    SinkGroup group = groupFrom(pending.front(), axes);
    return group.sinks.size() == pending.size() &&
           buildLoop(group, axes, /*skips=*/true);
  }

  void buildLoops(const LoopAxes &axes) {
    for (Operation *first : scores.sinks) {
      if (!suits(first, axes))
        continue;
      SinkGroup group = groupFrom(first, axes);
      if (!buildLoop(group, axes, /*skips=*/true) &&
          !buildLoop(group, axes, /*skips=*/false))
        break;
      llvm::erase_if(pending, [&](Operation *sink) {
        return llvm::is_contained(group.sinks, sink);
      });
    }
  }

  /// The results of the group's sinks that something outside the loop reads.
  SmallVector<Value> resultsOf(const SinkGroup &group) const {
    DenseSet<Operation *> live;
    auto isSink = [&](Operation *op) {
      return llvm::is_contained(group.sinks, op);
    };
    for (Operation *op : llvm::reverse(group.dependents))
      if (llvm::any_of(op->getUsers(), [&](Operation *user) {
            return !group.dependents.contains(user) ||
                   (live.contains(user) && !isSink(user));
          }))
        live.insert(op);
    SmallVector<Value> results;
    for (Operation *sink : group.sinks)
      if (live.contains(sink))
        results.push_back(sink->getResult(0));
    return results;
  }

  bool buildLoop(const SinkGroup &group, const LoopAxes &axes, bool skips) {
    Operation *last = group.sinks.back();
    TensorBuilder b(last);
    b.setInsertionPointAfter(last);
    int64_t heads = axes.hasHeads ? scores.extentOf(Heads) : 1;
    AxisBlocks blocks =
        AxisBlocks::of(sizes, axes.blocked ? scores.extentOf(*axes.blocked) : 1,
                       axes.isThin ? thinRows : blockRows);
    std::optional<UnmaskedSpans> unmasked;
    if (skips && axes.blocked &&
        hasMark(last->getParentOfType<ModuleOp>(), takesSizesAttrName))
      unmasked =
          UnmaskedSpans::find(b, scores, group, heads, *axes.blocked, blocks);
    if (skips && !unmasked)
      return false;

    SmallVector<Value> wholes = resultsOf(group);
    auto none = llvm::map_to_vector(wholes, [&](Value whole) {
      return b.splat(whole.getType(), b.getZeroAttr(elementOf(whole)));
    });
    auto fill = [&](Value number, ValueRange state) -> SmallVector<Value> {
      Parts parts(b, &group.inner);
      parts.ofReduced = &scores.digits;
      Value count = buildSize(b, blocks.count);
      if (axes.hasHeads)
        parts.restrict(Heads, {b.make<DivideOp>(number, count), 1, heads});
      if (axes.blocked)
        parts.restrict(*axes.blocked,
                       blocks.at(b, b.make<RemainderOp>(number, count)));
      if (unmasked)
        parts.restrict(
            unmasked->axis,
            unmasked->enter(b, number, sizeOfSpan(unmasked->extent)));
      SmallVector<Value> next;
      for (auto [whole, sofar] : llvm::zip_equal(wholes, state)) {
        Digits digits = scores.digitsAfter(whole.getDefiningOp());
        Value part = parts.of(whole, digits);
        if (!part)
          return {};
        next.push_back(parts.place(sofar, digits, part));
      }
      return next;
    };
    SmallVector<Value> filled =
        buildCountedLoop(b, heads * blocks.count, none, fill);
    if (filled.empty())
      return false;
    for (auto [whole, result] : llvm::zip_equal(wholes, filled))
      whole.replaceAllUsesWith(result);
    for (Operation *op : llvm::reverse(group.dependents))
      op->moveAfter(filled.front().getDefiningOp());
    return true;
  }

  /// The size that says how long the span of the current iteration is.
  int64_t sizeOfSpan(int64_t extent) {
    int64_t &size = spanSizes[extent];
    if (!size)
      size = sizes.add("", sizes.expressionOf(extent));
    return size;
  }

  Scores &scores;
  Sizes &sizes;
  DenseMap<int64_t, int64_t> &spanSizes;
  /// The sinks that are in no loop yet.
  SmallVector<Operation *> pending;
};

} // namespace

void reduceScoresByRows(ModuleOp module) {
  Sizes sizes(module);
  Scores::forEach(module, sizes, [](Scores &scores) {
    for (Operation *sink : scores.sinks) {
      auto op = dyn_cast<ReduceOp>(sink);
      if (!op || countOf(op.getResult(0)) > 1 || isRoundedSum(op) ||
          !getReorderableIdentity(op))
        continue;
      TensorBuilder b(op);
      Value x = op.getOperand(0);
      TypedAttr identity = getReorderableIdentity(op);
      Value ofRows = b.reduce(
          getSoleCombiner(op.getBody())->getName().getStringRef(),
          b.convert(arrange(b, x, scores.digits.at(x), {Heads, Groups, Rows}),
                    identity.getType()),
          b.splat(scalarOf(identity.getType()), identity), 3);
      ofRows = b.convert(ofRows, elementOf(x));
      op->setOperand(0, b.reshape(ofRows, joined(shapeOf(op.getResult(0)),
                                                 countOf(ofRows))));
      op.setDimensions(rankOf(op.getResult(0)));
    }
  });
}

bool buildScoreLoops(ModuleOp module) {
  Sizes sizes(module);
  DenseMap<int64_t, int64_t> spanSizes;
  bool hasScores = false;
  Scores::forEach(module, sizes, [&](Scores &scores) {
    ScoreLoops(scores, sizes, spanSizes).run();
    hasScores = true;
  });
  return hasScores;
}

} // namespace rp
