// Cuts a long chain of pointwise ops into stages.

#include "Stages.h"

#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

/// The lengths of chains, in instructions. A short one is computed again by
/// each stage that reads it.
constexpr int64_t mostInStage = 12, leastToCut = 16, leastToKeep = 3;
constexpr int64_t leastElements = 1 << 14;

bool keepsPosition(Operation *op) {
  return isPointwise(op) || isa<ReshapeOp>(op);
}

/// Whether reading the op's result is little more than a load. A packed
/// contraction's sums are in memory by the time of its epilogue.
bool isLoaded(Operation *op) {
  return !op || isa<BroadcastInDimOp, ConstantOp>(op) || isSource(op) ||
         isPackedContraction(op) ||
         (isView(op) && isLoaded(op->getOperand(0).getDefiningOp()));
}

/// About how many instructions in a row the op takes.
int64_t lengthOf(Operation *op) {
  if (op->hasTrait<trait::Transcendental>())
    return 30;
  if (isa<ReshapeOp>(op) || isLoaded(op))
    return 0;
  bool rounds = isa<RoundingOpInterface>(op) ||
                (isFloat(elementOf(op->getResult(0))) &&
                 bitsOf(elementOf(op->getResult(0))) < 32);
  return rounds || !isCheap(op) ? 5 : 1;
}

struct Link {
  int64_t stage = 0;
  /// The longest chain that ends at the op: within its stage, and in all.
  int64_t inStage = 0, length = 0;
  /// The last stage that reads the op's result.
  int64_t lastRead = 0;
};

Link linkAfter(Operation *op, const DenseMap<Operation *, Link> &earlier) {
  Link link;
  for (Value operand : op->getOperands()) {
    Link before = earlier.lookup(operand.getDefiningOp());
    std::tie(link.stage, link.inStage) = std::max(
        std::pair(link.stage, link.inStage), {before.stage, before.inStage});
    link.length = std::max(link.length, before.length);
  }
  // A rounding takes fewer instructions if it can see how its operand was made.
  int64_t own = lengthOf(op);
  if (own > 0 && link.inStage >= leastToKeep &&
      link.inStage + own > mostInStage && !isa<RoundingOpInterface>(op))
    ++link.stage, link.inStage = 0;
  link.inStage += own;
  link.length += own;
  return link;
}

} // namespace

Stages::Stages(const Kernel &kernel, ValueRange tensors) {
  if (kernel.backend.sizes.typical(countOf(tensors.front())) < leastElements)
    return;
  // Find the ops that are evaluated at the same positions as the tensors.
  DenseSet<Value> wanted(tensors.begin(), tensors.end());
  SmallVector<Operation *> chain;
  for (Operation &op : llvm::reverse(kernel.work))
    if (op.getNumResults() == 1 && wanted.contains(op.getResult(0)) &&
        countOf(op.getResult(0)) == countOf(tensors.front())) {
      chain.push_back(&op);
      if (keepsPosition(&op))
        wanted.insert_range(op.getOperands());
    }

  DenseMap<Operation *, Link> links;
  int64_t last = 0, longest = 0;
  for (Operation *op : llvm::reverse(chain)) {
    Link link = linkAfter(op, links);
    links[op] = link;
    // An op or two at the end are not worth a loop of their own.
    if (link.inStage >= leastToKeep)
      last = std::max(last, link.stage);
    longest = std::max(longest, link.length);
  }
  if (longest < leastToCut)
    return;

  kept.resize(last);
  for (Value tensor : tensors)
    links[tensor.getDefiningOp()].lastRead = last;
  for (Operation *op : chain) {
    Link link = links[op];
    Value result = op->getResult(0);
    bool isKept = link.lastRead > link.stage && link.length >= leastToKeep &&
                  isFloat(elementOf(result));
    if (isKept)
      kept[link.stage].push_back(result);
    for (Value operand : op->getOperands()) {
      int64_t &read = links[operand.getDefiningOp()].lastRead;
      read = std::max(read, isKept ? link.stage : link.lastRead);
    }
  }
  llvm::erase_if(kept, [](ArrayRef<Value> values) { return values.empty(); });
}

void Stages::emit(Task &task, int64_t capacity,
                  function_ref<void(Visitor)> forEach,
                  function_ref<void(const Index &)> finish) const {
  SmallVector<std::pair<Value, Value>> buffers;
  auto recall = [&](size_t count, const Index &index, const Index &local) {
    for (auto [value, buffer] : ArrayRef(buffers).take_front(count))
      task.values.remember(value, index, loadLanes(task.b, buffer, local));
  };
  for (ArrayRef<Value> values : kept) {
    size_t earlier = buffers.size();
    // Narrow floats are kept as they are in registers.
    for (Value value : values)
      buffers.emplace_back(value, task.allocate(elementOf(value).isF64()
                                                    ? task.b.getF64Type()
                                                    : task.b.getF32Type(),
                                                capacity)
                                      .memref);
    forEach([&](const Index &index, const Index &local) {
      recall(earlier, index, local);
      for (auto [value, buffer] : ArrayRef(buffers).drop_front(earlier))
        storeLanes(buffer, local, task.values.at(value, index).value);
    });
  }
  forEach([&](const Index &index, const Index &local) {
    recall(buffers.size(), index, local);
    finish(index);
  });
}

} // namespace rp
