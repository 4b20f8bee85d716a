// --rp-fuse: groups of ops that each become one kernel.
//
// Fusion walks each block backward. Every op that is stored starts a group, and
// each producer joins its consumers' group if that computes none of its
// elements twice, or if storing it would cost more. To tell, each use carries
// an `Access`: how the group's kernel will read the value.

#include "Bf16Factors.h"
#include "Loops/LoopUpdates.h"
#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Codegen/Evaluation/Evaluator.h"
#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Transforms/KernelKinds.h"
#include "rp/Transforms/Passes.h"
#include "rp/Transforms/Rewrites.h"

#include <deque>
#include <numeric>

using namespace mlir;

namespace rp {
#define GEN_PASS_DEF_FUSEPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

/// Keeps kernels small enough for the register allocator to be quick.
constexpr size_t maxGroupSize = 192;
/// Code generation recurses along a chain of ops, so even a chain of views must
/// be bounded.
constexpr int64_t maxChainLength = 128;
/// With fewer rows than this, a large row kernel would leave threads idle.
constexpr int64_t enoughRows = 8, smallTensor = 1 << 14;
/// One thread takes long enough over this many terms to pay for more kernels.
constexpr int64_t longSum = 1 << 15;

struct Group {
  /// The root first, then its producers.
  SmallVector<Operation *> ops;
  /// The number of rows, if the kernel goes row by row.
  int64_t rows = 0;
  bool hasPackedContraction = false;

  Operation *root() const { return ops.front(); }
};

struct Access {
  /// Which producers may join through this use, from most to fewest.
  enum Admits { Anything, CheapOps, Views, Sources };

  Group *group;
  /// Accesses with equal paths read the same element at the same time. The
  /// root's path is 0.
  size_t path;
  /// If the root and the value are both cut into n rows, for any divisor n of
  /// this number, row i of the root needs only row i of the value.
  int64_t rows;
  /// Whether elements are read more than once.
  bool repeated = false;
  Admits admits = Anything;

  bool operator==(const Access &) const = default;
};

bool isFusible(Operation *op) {
  if (op->getNumOperands() == 0 || isa<OptimizationBarrierOp>(op))
    return isSource(op);
  return (isPointwise(op) && isStatic(op)) || needsOwnKernel(op) ||
         Evaluator::supports(op);
}

/// Whether computing `value` within its block reads `base`, or an earlier
/// tensor whose buffer `base` may have taken over.
bool dependsOn(Value value, Value base) {
  DenseSet<Value> sources{base};
  for (Operation *op = base.getDefiningOp();
       op && (isa<ReshapeOp>(op) || isUpdate(op)) &&
       sources.size() < maxChainLength;
       op = base.getDefiningOp()) {
    base = op->getOperand(cast<OpResult>(base).getResultNumber());
    sources.insert(base);
  }
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t i = 0; i < reached.size() && i < 4 * maxGroupSize; ++i)
    if (Operation *op = reached[i].getDefiningOp();
        op && isFusible(op) && !needsOwnKernel(op) &&
        !sources.contains(reached[i]))
      reached.insert_range(op->getOperands());
  return llvm::any_of(reached, [&](Value x) { return sources.contains(x); });
}

/// The product of the leading dimensions that a broadcast leaves as they are.
int64_t rowsKeptBy(BroadcastInDimOp op) {
  Dims kept;
  for (auto [dim, size] :
       llvm::zip(op.getBroadcastDimensions(), shapeOf(op.getOperand())))
    if (size != 1)
      kept.push_back(dim);
  int64_t rows = 1;
  ArrayRef<int64_t> pending = kept;
  for (auto [dim, size] : llvm::enumerate(shapeOf(op))) {
    if (size != 1 && (pending.empty() ||
                      pending.consume_front() != static_cast<int64_t>(dim)))
      break;
    rows *= size;
  }
  return rows;
}

class BlockFuser {
public:
  BlockFuser(Block &block, const FusePassOptions &options)
      : block(block), options(options) {}

  void run() {
    for (Operation &op : block)
      classify(&op);
    for (Operation &op : llvm::reverse(block))
      if (isFusible(&op) && (options.fusesSleef || !needsSleef(&op)))
        place(&op);
    // Consumers are outlined first, so the ops that a group replaces have no
    // other use left.
    for (Group &group : groups)
      outline(group);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (placed.contains(&op) && op.use_empty())
        op.erase();
  }

private:
  /// Adds the op to `perRow` and `costly`, where it belongs.
  void classify(Operation *op) {
    if (!isFusible(op))
      return;
    bool keepsPosition = isPointwise(op) || isa<ReshapeOp>(op);
    if (isRowReduction(op))
      perRow.insert(op);
    if (!isCheap(op) && !isView(op) && !isDecoding(op) && !isSource(op) &&
        !scalesWhilePacking(op))
      costly.insert(op);
    for (Value operand : op->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (keepsPosition && perRow.contains(producer) &&
          countOf(operand) == countOf(op->getResult(0)))
        perRow.insert(op);
      if ((keepsPosition || isa<BroadcastInDimOp>(op)) &&
          costly.contains(producer) && countOf(operand) > 1 &&
          llvm::all_equal(producer->getUsers()))
        costly.insert(op);
    }
  }

  /// Whether `op` scales for a rounding whose scales need a separate pass over
  /// the data. Rounding during packing then beats storing the result. Per-row
  /// scales are excluded, since a row kernel finds them and rounds in one pass.
  bool scalesWhilePacking(Operation *op) const {
    if (!isa<DivideOp>(op) ||
        !llvm::all_of(op->getUsers(), llvm::IsaPred<RoundOp>))
      return false;
    Value scale = op->getOperand(1);
    while (isa_and_present<ViewOpInterface>(scale.getDefiningOp()))
      scale = scale.getDefiningOp()->getOperand(0);
    return countOf(scale) < countOf(op->getResult(0)) &&
           (countOf(scale) == 1 || !perRow.contains(scale.getDefiningOp())) &&
           !costly.contains(op->getOperand(0).getDefiningOp());
  }

  void place(Operation *op) {
    SmallVector<Access, 2> reads = accesses.lookup(op);
    bool isStored = op->use_empty() || getReshapedUpdate(op) ||
                    llvm::any_of(op->getUsers(), [&](Operation *user) {
                      return !placed.contains(user);
                    });
    placed.insert(op);

    bool isTooDeep = depths.lookup(op) >= maxChainLength;
    bool isFree = isSource(op) || (isa<BroadcastInDimOp>(op) && !isTooDeep);
    isStored |= isTooDeep && !isFree;
    if (isFree || ((isView(op) || isDecoding(op)) && !isStored &&
                   llvm::none_of(reads, [](const Access &read) {
                     return read.admits == Access::Sources;
                   }))) {
      // These cost nothing, so each consumer gets a copy.
      for (const Access &read : reads)
        join(op, read);
      if (!isStored)
        return;
    } else if (!isStored && (mayJoin(op, reads) || isWorthCopying(op, reads))) {
      for (const Access &read : reads)
        join(op, read);
      return;
    }
    Group &group = groups.emplace_back();
    int64_t count = countOf(op->getResult(0));
    if (isRowReduction(op))
      group.rows = count;
    join(op, {&group, /*path=*/0, /*rows=*/needsOwnKernel(op) ? 1 : count});
  }

  /// Whether `op` can be computed within its one consuming group. Sets the
  /// group's number of rows if the op needs a row kernel.
  bool mayJoin(Operation *op, ArrayRef<Access> reads) {
    Group &group = *reads.front().group;
    if (op == getReshapedUpdate(group.root()))
      return true;
    if (needsOwnKernel(op) || op->getNumResults() != 1 ||
        group.ops.size() >= maxGroupSize)
      return false;
    bool onePath = true, repeated = false;
    int64_t rows = 0, count = countOf(op->getResult(0));
    for (const Access &read : reads) {
      if (read.group != &group || read.admits > Access::CheapOps ||
          (read.admits == Access::CheapOps && costly.contains(op)))
        return false;
      onePath &= read.path == reads.front().path;
      repeated |= read.repeated;
      rows = std::gcd(rows, read.rows);
    }
    if (count == 0)
      return false;
    if (isPackedContraction(op))
      return onePath && reads.front().path == 0 &&
             !group.hasPackedContraction && !group.rows;

    if (perRow.contains(op)) {
      bool isSmall = countOf(group.root()->getResult(0)) <= smallTensor;
      if (rows % count == 0 && !group.hasPackedContraction &&
          !needsOwnKernel(group.root()) &&
          (group.rows ? group.rows == count : count >= enoughRows || isSmall)) {
        group.rows = count;
        return true;
      }
      if (isRowReduction(op))
        return false;
    }
    // The early stages of a long sum have more results for threads to share.
    if (isa<ReduceOp>(op) && countOf(op->getOperand(0)) >= longSum &&
        countOf(group.root()->getResult(0)) < std::min(count, options.lanes))
      return false;
    if (!repeated && onePath)
      return true;
    bool staysInRows = group.rows && rows % group.rows == 0 &&
                       (!repeated || count == group.rows);
    return isPointwise(op) &&
           (staysInRows || (count == 1 && isCheap(op) && onePath));
  }

  /// Whether each consumer should compute `op` for itself, as with `x - mean`.
  /// It then reads `x`, which is stored in any case, in place of the result.
  static bool isWorthCopying(Operation *op, ArrayRef<Access> reads) {
    if (!isa<AddOp, SubtractOp, MultiplyOp>(op) ||
        countOf(op->getResult(0)) <= smallTensor)
      return false;
    Value x = op->getOperand(0);
    bool isStored = isa<BlockArgument>(x) ||
                    llvm::any_of(x.getUsers(), [](Operation *user) {
                      return isa<ReduceOp>(user) && !isRowReduction(user);
                    });
    auto other = op->getOperand(1).getDefiningOp<BroadcastInDimOp>();
    return isStored && other && countOf(other.getOperand()) < countOf(x) &&
           llvm::all_of(
               reads,
               [](const Access &read) {
                 return read.admits == Access::Anything && !read.repeated &&
                        read.group->ops.size() < maxGroupSize;
               });
  }

  void join(Operation *op, Access read) {
    Group &group = *read.group;
    if (group.ops.empty() || group.ops.back() != op)
      group.ops.push_back(op);
    group.hasPackedContraction |= isPackedContraction(op);
    // A row kernel computes each per-row value once, before the row's elements.
    if (group.rows && group.rows == countOf(op->getResult(0)) &&
        read.rows % group.rows == 0 && !isView(op) && read.repeated) {
      read.path = llvm::hash_value(group.rows);
      read.repeated = false;
    }
    for (OpOperand &operand : op->getOpOperands())
      if (Operation *producer = operand.get().getDefiningOp()) {
        int64_t depth = group.root() == op ? 1 : depths.lookup(op) + 1;
        depths[producer] = std::max(depths.lookup(producer), depth);
        Access next = through(operand, read);
        if (auto &reads = accesses[producer]; !llvm::is_contained(reads, next))
          reads.push_back(next);
      }
  }

  /// The access to `operand`, given that its owner is accessed by `read`.
  static Access through(OpOperand &operand, Access read) {
    Operation *op = operand.getOwner();
    int64_t count = countOf(operand.get());
    bool keepsPosition =
        isPointwise(op) || isa<ReshapeOp, MapOp>(op) ||
        (isa<DequantizeOp>(op) && operand.getOperandNumber() == 0);
    if (keepsPosition && count == countOf(op->getResult(0)))
      return read;

    Access next = read;
    next.path = llvm::hash_combine(read.path, &operand);
    next.rows = 1;
    auto restrict = [&](Access::Admits admits) {
      next.admits = std::max(next.admits, admits);
    };
    if (isUpdate(op)) {
      // To update in place, the kernel must not also read what it updates.
      ValueRange updated = op->getOperands().take_front(op->getNumResults());
      if (operand.getOperandNumber() == 0 && op != read.group->root())
        restrict(Access::Views);
      else if (llvm::any_of(updated, [&](Value base) {
                 return dependsOn(operand.get(), base);
               }))
        restrict(Access::Sources);
      next.repeated =
          isa<ScatterOp>(op) && operand.getOperandNumber() == updated.size();
    } else if (auto broadcast = dyn_cast<BroadcastInDimOp>(op)) {
      next.rows = std::gcd(read.rows, rowsKeptBy(broadcast));
      next.repeated |= count < countOf(broadcast);
    } else if (isPackedContraction(op)) {
      restrict(operand.getOperandNumber() < 2 ? Access::CheapOps
                                              : Access::Views);
    } else if (auto pack = dyn_cast<PackOp>(op);
               pack && fillsBytes(operand.get(), pack.getFormat().getValue())) {
      next.rows = read.rows;
    } else if ((isa<ReduceOp>(op) || isScan(op)) &&
               operand.getOperandNumber() < op->getNumResults()) {
      if (isRowReduction(op))
        next.rows = std::gcd(read.rows, countOf(op->getResult(0)));
    } else if (keepsPosition ||
               (isView(op) && operand.getOperandNumber() > 0)) {
      next.repeated = true;
    } else if (!isView(op) &&
               !(isa<PadOp>(op) && operand.getOperandNumber() == 0)) {
      restrict(Access::Views);
    }
    return next;
  }

  static void outline(const Group &group) {
    if (group.ops.size() > 1 || capturesValues(group.root()))
      group.root()->replaceAllUsesWith(
          buildFusion(llvm::to_vector(llvm::reverse(group.ops))));
  }

  Block &block;
  FusePassOptions options;
  std::deque<Group> groups;
  DenseMap<Operation *, SmallVector<Access, 2>> accesses;
  DenseSet<Operation *> placed;
  /// The distance in ops from each op to the root, maximized over its groups.
  DenseMap<Operation *, int64_t> depths;
  /// Row reductions, and the elementwise ops on their results.
  DenseSet<Operation *> perRow;
  /// Ops that are better computed once than each time that a block is packed.
  DenseSet<Operation *> costly;
};

struct FusePass : impl::FusePassBase<FusePass> {
  using FusePassBase::FusePassBase;

  void runOnOperation() override {
    markBf16Factors(getOperation());
    sinkConstants(getOperation());
    keepUpdatesInPlace(getOperation());
    SmallVector<Block *> blocks;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<lrp::TwinOp>(op) || hasKernelRegions(op))
        return WalkResult::skip();
      for (Region &region : op->getRegions())
        llvm::append_range(blocks, llvm::make_pointer_range(region));
      return WalkResult::advance();
    });
    for (Block *block : blocks)
      BlockFuser(*block, {fusesSleef, lanes}).run();
  }
};

} // namespace
} // namespace rp
