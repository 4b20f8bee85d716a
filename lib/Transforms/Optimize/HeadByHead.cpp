// Runs a large attention one head at a time, so that its scores stay in cache.

#include "HeadByHead.h"

#include "rp/Dialect/RP/CountedLoop.h"
#include "rp/Transforms/Inputs.h"

using namespace mlir;

namespace rp {
namespace {

/// Smaller scores fit in the cache anyway, and a smaller head would not keep
/// the threads busy.
constexpr int64_t leastScoreBytes = 16 << 20, leastHeadBytes = 1 << 20;
constexpr int mostOpsBetween = 128;

/// For each dimension, how much a step along it adds to the head's number. It
/// is 0 for a dimension that is within a head or has size 1.
using HeadStrides = Dims;

/// The head strides of a tensor whose leading dimensions multiply to `heads`,
/// or nullopt if none do.
std::optional<HeadStrides> leadingHeads(ArrayRef<int64_t> shape,
                                        int64_t heads) {
  HeadStrides strides(shape.size());
  for (auto [stride, size] : llvm::zip(strides, shape)) {
    if (heads == 1 || size == 1)
      continue;
    if (heads % size != 0)
      return std::nullopt;
    stride = heads /= size;
  }
  return heads == 1 ? std::optional(strides) : std::nullopt;
}

/// The operand that would be the attention scores, or their gradient.
Value largerOperandOf(DotGeneralOp dot) {
  return countOf(dot.getLhs()) > countOf(dot.getRhs()) ? dot.getLhs()
                                                       : dot.getRhs();
}

bool mayEndAttention(DotGeneralOp dot) {
  return isStatic(dot) && isFloat(elementOf(dot)) && !dot->use_empty() &&
         !dot->getParentOfType<FusionOp>() && !isInScalarRegion(dot) &&
         2 * countOf(dot) <= countOf(largerOperandOf(dot));
}

/// Builds the loop over the heads of one attention. A forward pass ends in one
/// dot, and a backward pass in three.
class HeadLoop {
public:
  explicit HeadLoop(DotGeneralOp first)
      : b(first), first(first), scores(largerOperandOf(first)),
        heads(MatrixSizes::of(first).batches) {}

  bool isWorthwhile() {
    int64_t bytes = totalBytes(typeOf(scores));
    return heads >= 2 && bytes >= leastScoreBytes &&
           bytes / heads >= leastHeadBytes && followsFromScores(scores, 0) &&
           findEnds() && findWaiting();
  }

  /// Leaves the results unchanged if an op mixes the heads.
  void build() {
    for (Operation *op : llvm::reverse(waiting))
      op->moveAfter(ends.back());
    b.setInsertionPoint(ends.back());
    auto wholes = llvm::map_to_vector(
        ends, [](Operation *end) -> Value { return end->getResult(0); });
    auto none = llvm::map_to_vector(wholes, [&](Value whole) {
      return b.splat(whole.getType(), b.getZeroAttr(elementOf(whole)));
    });
    auto fill = [&](Value number, ValueRange state) -> SmallVector<Value> {
      head = number;
      SmallVector<Value> next;
      for (auto [whole, sofar] : llvm::zip_equal(wholes, state)) {
        HeadStrides strides = *leadingHeads(shapeOf(whole), heads);
        Value part = partOf(whole, strides);
        if (!part)
          return {};
        next.push_back(b.make<DynamicUpdateSliceOp>(
            whole.getType(), sofar, part, startsOf(whole, strides)));
      }
      return next;
    };
    for (auto [whole, filled] :
         llvm::zip(wholes, buildCountedLoop(b, heads, none, fill)))
      whole.replaceUsesWithIf(filled,
                              [&](OpOperand &use) { return isOutside(use); });
  }

private:
  /// Follows the scores forward to the dots that end the attention. Returns
  /// false if anything else consumes them.
  bool findEnds() {
    SetVector<Operation *> ahead(between.begin(), between.end());
    for (size_t i = 0; i < ahead.size(); ++i) {
      Operation *op = ahead[i];
      auto dot = dyn_cast<DotGeneralOp>(op);
      if (op->getBlock() != first->getBlock() || op->getNumResults() != 1 ||
          i > 4 * size_t{mostOpsBetween})
        return false;
      if (isLarge(op->getResult(0)))
        ahead.insert_range(op->getUsers());
      if (!dot || isLarge(dot.getResult()))
        continue;
      if (!mayEndAttention(dot) || MatrixSizes::of(dot).batches != heads ||
          !followsFromScores(largerOperandOf(dot), 0))
        return false;
      ends.push_back(op);
      ahead.insert_range(between);
    }
    between.insert_range(ends);
    if (ahead.size() != between.size())
      return false;
    // A row's maximum or sum may be saved for the backward pass.
    for (Operation *op : ahead)
      if (!isa<DotGeneralOp>(op) &&
          llvm::any_of(op->getUses(),
                       [&](OpOperand &use) { return isOutside(use); })) {
        if (!leadingHeads(shapeOf(op->getResult(0)), heads))
          return false;
        ends.push_back(op);
      }
    llvm::sort(
        ends, [](Operation *x, Operation *y) { return x->isBeforeInBlock(y); });
    return true;
  }

  bool isOutside(OpOperand &use) const {
    return !between.contains(use.getOwner());
  }

  /// The loop is built at the last dot, so the users of earlier dots must move
  /// after it. Collects those users, and returns false if one cannot move.
  bool findWaiting() {
    DenseSet<Operation *> late(ends.begin(), ends.end());
    for (Operation *op = ends.front(); op != ends.back();) {
      op = op->getNextNode();
      if (llvm::none_of(inputsOf(op), [&](Value x) {
            Operation *source = x.getDefiningOp();
            return late.contains(source) &&
                   !(between.contains(op) && between.contains(source));
          }))
        continue;
      if (between.contains(op) || !isMemoryEffectFree(op))
        return false;
      late.insert(op);
      waiting.push_back(op);
    }
    return true;
  }

  bool isLarge(Value x) const { return 2 * countOf(x) > countOf(scores); }

  /// Whether `x` is computed from a dot with a large result. Also collects the
  /// ops from that dot on in `between`.
  bool followsFromScores(Value x, int depth) {
    Operation *op = x.getDefiningOp();
    if (!op || op->getBlock() != first->getBlock() || !isStatic(op) ||
        depth == mostOpsBetween || !seen.insert(op).second)
      return between.contains(op);
    bool follows = isa<DotGeneralOp>(op) && isLarge(x);
    if (!isContraction(op) && !isControlFlow(op))
      for (Value operand : op->getOperands())
        follows |= followsFromScores(operand, depth + 1);
    if (follows)
      between.insert(op);
    return follows;
  }

  /// The head strides of an operand, given those of the op's result. Returns
  /// nullopt if there is no rule for the op.
  std::optional<HeadStrides> passBack(OpOperand &use,
                                      ArrayRef<int64_t> strides) const {
    Operation *op = use.getOwner();
    ArrayRef<int64_t> shape = shapeOf(use.get()),
                      result = shapeOf(op->getResult(0));
    HeadStrides own(shape.size());
    auto place = [&](ArrayRef<int64_t> dims) {
      for (auto [dim, stride] : llvm::zip(dims, strides))
        own[dim] = stride;
      return own;
    };
    auto isWhole = [](ArrayRef<int64_t> some) {
      return llvm::all_of(some, [](int64_t stride) { return stride == 0; });
    };
    if (isPointwise(op))
      return shape == result ? HeadStrides(strides) : own;
    if (isa<ReshapeOp>(op))
      return leadingHeads(result, heads) == HeadStrides(strides)
                 ? leadingHeads(shape, heads)
                 : std::nullopt;
    if (auto transpose = dyn_cast<TransposeOp>(op))
      return place(transpose.getPermutation());
    if (auto broadcast = dyn_cast<BroadcastInDimOp>(op)) {
      for (auto [stride, dim, size] :
           llvm::zip(own, broadcast.getBroadcastDimensions(), shape))
        stride = size == 1 ? 0 : strides[dim];
      return own;
    }
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return use.getOperandNumber() > 0
                 ? own
                 : place(otherDims(std::ssize(shape), reduce.getDimensions()));
    auto dot = dyn_cast<DotGeneralOp>(op);
    if (!dot || (use.getOperandNumber() > 1 && !hasScales(op)))
      return std::nullopt;
    // Operands 2 to 5 are the scales and zero points of alternate sides.
    unsigned side = use.getOperandNumber() % 2;
    DotDimensionsAttr dims = dot.getDotDimensionNumbers();
    ArrayRef<int64_t> batch = side == 0 ? dims.getLhsBatchingDimensions()
                                        : dims.getRhsBatchingDimensions();
    return isWhole(strides.drop_front(batch.size())) &&
                   pick(shape, batch) == result.take_front(batch.size())
               ? std::optional(place(batch))
               : std::nullopt;
  }

  SmallVector<Value> startsOf(Value x, ArrayRef<int64_t> strides) {
    SmallVector<Value> starts;
    for (auto [size, stride] : llvm::zip(shapeOf(x), strides)) {
      Value start = b.integer(head, 0);
      if (stride) {
        start = b.make<DivideOp>(head, buildSize(b, stride));
        start = b.make<RemainderOp>(start, buildSize(b, size));
      }
      starts.push_back(start);
    }
    return starts;
  }

  /// The current head's part of `x`, or null if it cannot be computed
  /// separately.
  Value partOf(Value x, const HeadStrides &strides) {
    for (const auto &[known, part] : parts[x])
      if (known == strides)
        return part;
    Value part = makePart(x, strides);
    parts[x].emplace_back(strides, part);
    return part;
  }

  Value makePart(Value x, const HeadStrides &strides) {
    Dims sizes(shapeOf(x));
    for (auto [size, stride] : llvm::zip(sizes, strides))
      size = stride ? 1 : size;
    RankedTensorType type = tensorLike(x.getType()).clone(sizes);
    Operation *op = x.getDefiningOp();
    bool isNeeded = between.contains(op);
    // A value that several heads share would be recomputed for each of them.
    if (isNeeded && product(sizes) * heads != countOf(x))
      return nullptr;
    if (type == x.getType())
      return x;
    if (Attribute element = getSplatElement(x))
      return b.splat(type, element);
    if (auto iota = x.getDefiningOp<IotaOp>();
        iota && strides[iota.getIotaDimension()] == 0)
      return retyped(b.clone(*op), type);

    // A mask or a bias is also better broadcast and computed one head at a
    // time.
    bool isWanted =
        isNeeded || (op && isLarge(x) &&
                     (isView(op) || (isPointwise(op) && x.hasOneUse())));
    SmallVector<HeadStrides> passed;
    if (isWanted && op->getNumResults() == 1 && op->getNumOperands() > 0 &&
        isMemoryEffectFree(op) && isStatic(op) &&
        (isNeeded || ++extraOps < mostOpsBetween))
      for (OpOperand &use : op->getOpOperands())
        if (std::optional<HeadStrides> own = passBack(use, strides))
          passed.push_back(*own);
    if (passed.empty() || passed.size() < op->getNumOperands())
      return isNeeded
                 ? nullptr
                 : b.make<DynamicSliceOp>(type, x, startsOf(x, strides), sizes);
    SmallVector<Value> operands;
    for (auto [operand, own] : llvm::zip(op->getOperands(), passed))
      if (!operands.emplace_back(partOf(operand, own)))
        return nullptr;
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    return retyped(copy, type);
  }

  static Value retyped(Operation *op, Type type) {
    op->getResult(0).setType(type);
    return op->getResult(0);
  }

  TensorBuilder b;
  DotGeneralOp first;
  SmallVector<Operation *> ends, waiting;
  Value scores, head;
  int64_t heads;
  int extraOps = 0;
  DenseSet<Operation *> seen, between;
  DenseMap<Value, SmallVector<std::pair<HeadStrides, Value>, 1>> parts;
};

} // namespace

bool runHeadByHead(ModuleOp module) {
  bool hasBuilt = false;
  SmallVector<DotGeneralOp> dots;
  module.walk([&](DotGeneralOp dot) {
    if (mayEndAttention(dot))
      dots.push_back(dot);
  });
  for (DotGeneralOp dot : dots)
    if (HeadLoop loop(dot); !dot->use_empty() && loop.isWorthwhile()) {
      loop.build();
      hasBuilt = true;
    }
  return hasBuilt;
}

} // namespace rp
