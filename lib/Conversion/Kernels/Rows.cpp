// Chooses which values a row-by-row kernel keeps between passes over a row.

#include "Rows.h"

#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

/// The ops that some row reduction reads, directly or not.
DenseSet<Operation *> findReduced(Block &work) {
  DenseSet<Operation *> reduced;
  for (Operation &op : llvm::reverse(work))
    if (isRowReduction(&op) || reduced.contains(&op))
      for (Value operand : op.getOperands())
        reduced.insert(operand.getDefiningOp());
  return reduced;
}

/// Whether later passes over the row read `op` too, after a reduction has.
bool isReadAgain(Operation *op) {
  // Count the reductions and returns that the op's users lead to.
  SetVector<Operation *> reached;
  reached.insert(op);
  int passes = 0;
  for (size_t i = 0; i < reached.size(); ++i) {
    if (isa<ReduceOp, ReturnOp>(reached[i]))
      ++passes;
    else
      reached.insert_range(reached[i]->getUsers());
  }
  return passes > 1;
}

/// Whether a per-row value is broadcast over its row, or is costly and would be
/// recomputed for each of several per-row users.
bool isWorthKeeping(Operation *op, int64_t batch) {
  return !llvm::all_of(op->getUsers(), isPointwise) ||
         (batch > 1 && isa<RoundOp>(op) && !llvm::all_equal(op->getUsers()));
}

} // namespace

int64_t countRows(const Work &kernel) {
  for (Operation &op : kernel.work)
    if (isRowReduction(&op) && kernel.results().size() == 1 &&
        countOf(kernel.results().front()) % countOf(op.getResult(0)) == 0)
      return countOf(op.getResult(0));
  return 0;
}

int64_t longestRowOf(const Work &kernel, int64_t rows) {
  int64_t longest = 1;
  for (Operation &op : kernel.work)
    for (Value operand : op.getOperands())
      longest = std::max(longest, countOf(operand) / rows);
  return longest;
}

SmallVector<Value> chooseStaged(const Work &kernel, int64_t rows, int64_t batch,
                                int64_t maxStagedBytes) {
  DenseSet<Operation *> reduced = findReduced(kernel.work);
  SmallVector<Value> staged;
  int64_t stagedBytes = 0;
  for (Operation &op : kernel.work.without_terminator()) {
    Value value = op.getResult(0);
    if (isView(&op) || isa<ConstantOp, IotaOp>(op) ||
        countOf(value) % rows != 0 || countOf(value) == 0)
      continue;
    int64_t bytes = totalBytes(typeOf(value)) / rows * batch;
    bool isWanted =
        countOf(value) == rows
            ? isRowReduction(&op) || (value != kernel.results().front() &&
                                      isWorthKeeping(&op, batch))
            : reduced.contains(&op) && !llvm::all_equal(op.getUsers()) &&
                  isReadAgain(&op) && stagedBytes + bytes <= maxStagedBytes;
    if (isWanted) {
      stagedBytes += bytes;
      staged.push_back(value);
    }
  }
  return staged;
}

} // namespace rp
