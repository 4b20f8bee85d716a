// The target-independent part of the kernel for one twin.

#include "TwinKernel.h"

#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

/// The evaluator recurses along a chain of ops. `--rp-fuse` makes none this
/// long.
constexpr int64_t maxChainLength = 1024;

int64_t operationsOf(Operation *op) {
  if (op->getNumResults() == 0 || isView(op) || isa<ConstantOp>(op))
    return 0;
  int64_t count = countOf(op->getResult(0));
  if (isContraction(op))
    return 2 * count * MatrixSizes::of(op).depth;
  if (isa<ReduceOp, ReduceWindowOp>(op))
    return (isScan(op) ? 4 : 2) *
           cast<ScalarRegionOpInterface>(op).countRuns(0);
  if (auto update = dyn_cast<DynamicUpdateSliceOp>(op))
    return countOf(update.getUpdate());
  return count * (isa<RoundingOpInterface>(op) || !isCheap(op) ? 10 : 1);
}

/// Reports the first op of `work`, other than `root`, that cannot be evaluated.
LogicalResult checkEvaluable(Block &work, Operation *root) {
  DenseMap<Operation *, int64_t> depths;
  WalkResult walked = work.walk([&](Operation *op) -> WalkResult {
    if (op == root || isa<ReturnOp>(op))
      return success();
    if (failed(Evaluator::verifySupported(op)))
      return failure();
    // A region's scalars are evaluated in order, without recursion.
    if (op->use_empty() ||
        (op->getBlock() != &work && countOf(op->getResult(0)) == 1))
      return success();
    int64_t depth = 0;
    for (Value operand : op->getOperands())
      depth = std::max(depth, depths.lookup(operand.getDefiningOp()));
    depths[op] = depth + 1;
    if (depth == maxChainLength)
      return op->emitOpError("ends a chain of more than ")
             << maxChainLength << " ops within one fusion or region";
    return success();
  });
  return failure(walked.wasInterrupted());
}

} // namespace

bool Work::isInPlace(Value tensor, unsigned result) const {
  if (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    tensor = reshape.getOperand();
  auto input = dyn_cast<BlockArgument>(tensor);
  return input &&
         slots[input.getArgNumber()] == slots[work.getNumArguments() + result];
}

Extent Work::countOperations(ArrayRef<int64_t> standIns) const {
  Extent operations;
  for (Operation &op : work)
    operations = operations + Extent::of(standIns, operationsOf(&op));
  return operations;
}

FailureOr<Operation *> Work::findRoot() const {
  Operation *root =
      results().empty() ? nullptr : results().front().getDefiningOp();
  if (root &&
      !(needsOwnKernel(root) && llvm::equal(root->getResults(), results())))
    root = nullptr;
  if (Operation *update = root ? getReshapedUpdate(root) : nullptr)
    root = update;
  if (failed(checkEvaluable(work, root)))
    return failure();
  return root;
}

bool Work::isEmpty() const {
  return llvm::all_of(results(),
                      [](Value result) { return countOf(result) == 0; });
}

Operation *Work::findPackedContraction(bool packsUnits) const {
  // Packing would repeat a row's reduction for each of its elements.
  if (llvm::any_of(work, [](Operation &op) { return isRowReduction(&op); }))
    return nullptr;
  for (Operation &op : work)
    if (isPackedContraction(&op) && results().size() == 1 &&
        (packsUnits || !getTensorCore(&op)) && !op.use_empty() &&
        isReadInStep(op.getResult(0), results().front()))
      return &op;
  return nullptr;
}

Worker::Worker(TwinKernel &kernel, Library &library, Block &entry)
    : b(entry.getParentOp()->getLoc(), entry), values(b, library) {
  b.hints = library.hints;
  b.standIns = library.sizes.getStandIns();
  ArrayRef<unsigned> slots = kernel.slots;
  for (Value input : kernel.work.getArguments())
    values.setStorage(
        input, {entry.getArgument(slots.consume_front()), elementOf(input)}, 0,
        countOf(input));
  for (Value result : kernel.results())
    outputs.push_back(
        {entry.getArgument(slots.consume_front()), elementOf(result)});
  if (kernel.workspaceWords)
    workspace = entry.getArgument(kernel.buffers.size());
  if (kernel.takesSeedOffset)
    values.seedOffset =
        b.wrap(entry.getArgument(kernel.buffers.size() + (workspace ? 1 : 0)));
}

SmallVector<Type> TwinKernel::getArgumentTypes() const {
  Builder b(work.getTerminator());
  SmallVector<Type> types(buffers);
  if (workspaceWords)
    types.push_back(storageFor(b.getI32Type(), workspaceWords));
  if (takesSeedOffset)
    types.push_back(b.getI64Type());
  return types;
}

void emitLoopKernel(TwinKernel &kernel) {
  OperandRange results = kernel.results();
  BitVector done(results.size());
  for (auto [first, result] : llvm::enumerate(results)) {
    if (done[first])
      continue;
    // Results of one shape share a loop, as those of one reduction must.
    SmallVector<unsigned> together;
    SmallVector<Value> tensors;
    for (auto [number, other] : llvm::enumerate(results))
      if (shapeOf(other) == shapeOf(result)) {
        done.set(number);
        together.push_back(number);
        tensors.push_back(other);
      }
    kernel.addLoop(
        tensors,
        [&](Worker &worker, const Index &index) {
          auto values = llvm::map_to_vector(tensors, [&](Value tensor) {
            return worker.values.at(tensor, index);
          });
          for (auto [number, value] : llvm::zip(together, values)) {
            worker.outputs[number].streams = kernel.streams(number);
            worker.outputs[number].store(index, value);
          }
        },
        0);
  }
}

void startFrom(TwinKernel &kernel, ValueRange tensors) {
  for (auto [number, tensor] : llvm::enumerate(tensors))
    if (!kernel.isInPlace(tensor, number))
      kernel.addLoop(
          tensor,
          [&](Worker &worker, const Index &index) {
            worker.outputs[number].store(index,
                                         worker.values.at(tensor, index));
          },
          0);
}

void emitUpdateKernel(TwinKernel &kernel, DynamicUpdateSliceOp op) {
  startFrom(kernel, op.getOperand());
  Value update = op.getUpdate();
  Strided place(shapeOf(update), stridesOf(shapeOf(op)));
  kernel.addLoop(
      update,
      [&](Worker &worker, const Index &index) {
        Index start = linearize(worker.b,
                                worker.values.clampedStart(op.getOperand(),
                                                           op.getStartIndices(),
                                                           shapeOf(update)),
                                shapeOf(op));
        Element value = worker.values.at(update, index);
        worker.outputs.front().store(start + place.at(worker.b, index), value);
      },
      place.runLength());
}

} // namespace rp
