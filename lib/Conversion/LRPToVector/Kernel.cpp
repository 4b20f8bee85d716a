// Chooses the kind of CPU kernel for a twin, and emits its steps and tasks.

#include "Kernel.h"

#include "../Kernels/Rows.h"
#include "Stages.h"

#include "rp/Dialect/LRP/LRPOps.h"
#include "rp/Dialect/RP/Order.h"
#include "rp/Dialect/RP/Precision.h"
#include "rp/Transforms/KernelKinds.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "rp/Conversion/HostCalls.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// A task of this many operations takes a few times as long as starting
/// threads.
constexpr int64_t operationsPerTask = 1 << 17;
/// Tasks this long are scheduled dynamically, since one core may
/// be slower. Shorter ones do better on the core whose cache holds their data.
constexpr int64_t operationsPerDynamicTask = 1 << 21;
/// A run can be stopped between tasks, so none is longer than this.
constexpr int64_t mostOperationsPerTask = 1 << 28;
/// Below that length, a thread gets at most this many tasks.
constexpr int64_t usualTasksEach = 24;
/// Callers' threads may have small stacks.
constexpr int64_t maxStackBytes = 32 << 10;

LogicalResult emitOwnKernel(Kernel &kernel, Operation *root) {
  auto with = [&]<typename Op>(void (*emit)(Kernel &, Op)) {
    return [&kernel, emit](Op op) {
      emit(kernel, op);
      return success();
    };
  };
  if (isScannedTopK(root))
    return with(emitTopKernel)(cast<TopKOp>(root));
  return TypeSwitch<Operation *, LogicalResult>(root)
      .Case([&](DynamicUpdateSliceOp op) {
        emitUpdateKernel(kernel, op);
        return success();
      })
      .Case(with(emitScatterKernel))
      .Case(with(emitSelectAndScatterKernel))
      .Case(with(emitScanKernel))
      .Case<SortOp, TopKOp>(with(emitSortKernel))
      .Default([](Operation *op) { return op->emitOpError("has no kernel"); });
}

/// A reduction of long columns goes down a narrow strip, so what it reads soon
/// is some rows ahead. Returns that distance, or 0 without such a reduction.
int64_t distanceDownColumns(const Kernel &kernel) {
  constexpr int64_t rowsAhead = 16;
  for (ReduceOp op : kernel.work.getOps<ReduceOp>()) {
    ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
    if (op.getDimensions().empty() || reducesLastDims(op))
      continue;
    int64_t dim = *llvm::max_element(op.getDimensions()),
            row = kernel.backend.sizes.typical(
                product(shape.drop_front(dim + 1)));
    if (kernel.backend.sizes.typical(shape[dim]) >= rowsAhead &&
        kernel.backend.sizes.typical(product(shape.take_front(dim + 1))) >=
            8 * rowsAhead)
      return rowsAhead * row;
  }
  return 0;
}

} // namespace

Task::Task(Kernel &kernel, func::FuncOp function)
    : Worker(kernel, kernel.backend, function.front()),
      entry(function.front()) {
  values.cacheBytes = kernel.backend.target.l2CacheBytes;
  values.leastAhead = distanceDownColumns(kernel);
  // Two registers of running values hide the latency of combining.
  values.rowBits = 2 * kernel.backend.target.vectorBits;
}

Buffer Task::allocate(Type element, const Extent &elements) {
  MemRefType type = storageFor(element, elements.asNumber());
  if (!elements.constant()) {
    OpBuilder::InsertionGuard guard(b);
    Block *block = b.getInsertionBlock();
    if (block != &entry)
      b.setInsertionPoint(entry.findAncestorOpInBlock(*block->getParentOp()));
    auto [allocated, storage] = allocateStorage(b, type);
    others.push_back(allocated);
    return {storage, element};
  }
  auto start = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &entry);
  IntegerAttr alignment = b.getI64IntegerAttr(bufferAlignment);
  auto bytes =
      static_cast<int64_t>(llvm::alignTo(totalBytes(type), bufferAlignment));
  if (stackBytes + bytes <= maxStackBytes) {
    stackBytes += bytes;
    return {memref::AllocaOp::create(start, type, alignment), element};
  }
  // One heap allocation holds all such buffers, and `finish` sets its size.
  if (!heap)
    heap =
        memref::AllocOp::create(start, storageFor(b.getI8Type(), 0), alignment);
  start.setInsertionPointAfter(heap);
  Value offset = arith::ConstantIndexOp::create(start, heapBytes);
  heapBytes += bytes;
  return {memref::ViewOp::create(start, type, heap, offset, ValueRange()),
          element};
}

void Task::finish() {
  if (llvm::any_of(outputs,
                   [](const Buffer &output) { return output.streams; }))
    LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst);
  if (heap) {
    heap.getResult().setType(storageFor(b.getI8Type(), heapBytes));
    release(b, heap);
  }
  for (Value allocated : others)
    release(b, allocated);
  func::ReturnOp::create(b);
}

void Kernel::addStep(Count tasks, function_ref<void(Task &)> body,
                     Count repeats) {
  Location loc = work.getTerminator()->getLoc();
  Type word = IntegerType::get(loc.getContext(), 64);
  SmallVector<Type> types = getArgumentTypes();
  func::FuncOp step = backend.addFunction(loc, "kernel", types);
  steps.push_back(step);
  Task alone(*this, step);
  Emitter &b = alone.b;
  Num count = tasks(b);
  if (count.constant() == 1 && !repeats && !condition) {
    alone.number = b.integer(0);
    alone.count = count;
    body(alone);
    return alone.finish();
  }

  // A task takes the step's argument if there is one, the number of tasks if
  // that is symbolic, and its own number.
  std::optional<int64_t> known = count.constant();
  types.append(1 + static_cast<bool>(repeats) + !known, word);
  func::FuncOp function = backend.addFunction(loc, "task", types);
  Task task(*this, function);
  task.number = task.b.wrap(function.getArguments().back());
  task.count = known ? task.b.integer(*known)
                     : task.b.wrap(function.getArguments().end()[-2]);
  if (repeats)
    task.argument = task.b.wrap(function.getArgument(step.getNumArguments()));
  body(task);
  task.finish();
  if (known > backend.target.threads &&
      estimateOperations() / *known >= operationsPerDynamicTask)
    function->setAttr(dynamicTasksAttrName, b.getUnitAttr());

  auto run = [&](Num argument) {
    auto bound = [&](Num value) {
      return value.cast<arith::IndexCastOp>(b.getIndexType()).value();
    };
    Value first = bound(b.integer(0)), end = bound(count);
    scf::ParallelOp::create(
        b, first, end, bound(b.integer(1)),
        [&](OpBuilder &inner, Location, ValueRange number) {
          SmallVector<Value> operands(step.getArguments());
          if (repeats)
            operands.push_back(argument.value());
          if (!known)
            operands.push_back(count.value());
          operands.push_back(
              arith::IndexCastOp::create(inner, loc, word, number.front()));
          func::CallOp::create(inner, loc, function, operands);
        });
  };
  b.when(condition ? condition(b) : b.boolean(true), [&] {
    b.loop(b.integer(0), repeats ? repeats(b) : b.integer(1), run);
  });
  alone.finish();
}

void Kernel::shareItems(Count count, const Extent &operations,
                        function_ref<void(Task &, Num)> body) {
  addStep([&](Emitter &b) { return min(count(b), tasksFor(b, operations)); },
          [&](Task &task) {
            auto [begin, end] = task.shareOf(count(task.b));
            task.b.loop(begin, end, [&](Num item) { body(task, item); });
          });
}

void Kernel::addShares(const Extent &count, const Extent &operations,
                       function_ref<void(Task &, const Index &)> body) {
  shareItems([&](Emitter &b) { return count.emit(b); }, operations,
             [&](Task &task, Num item) {
               body(task, Index::variable(item, count - 1));
             });
}

void Kernel::addVectors(const Extent &count, const Extent &run, int64_t lanes,
                        const Extent &operations, LoopBody body) {
  // With a symbolic count, each task takes many small blocks.
  constexpr int64_t smallBlock = 1024;
  std::optional<int64_t> known = count.constant();
  Blocking blocks = Blocking::consecutive(
      count, runForVectors(run, lanes),
      known ? llvm::divideCeilSigned(*known, tasksFor(operations.asNumber()))
            : smallBlock,
      lanes);
  auto countBlocks = [&](Emitter &b) { return blocks.count(b); };
  auto visit = [&](Task &task, Num number) {
    blocks.forEachVector(
        blocks.block(number), lanes,
        [&](const Index &index, const Index &) { body(task, index); });
  };
  if (!known)
    return shareItems(countBlocks, operations, visit);
  addStep(countBlocks, [&](Task &task) { visit(task, task.number); });
}

void Kernel::addLoop(ValueRange tensors, LoopBody body, int64_t run) {
  int64_t count = countOf(tensors.front());
  if (count == 0)
    return;
  for (Value tensor : tensors)
    run = std::gcd(run, runLengthOf(tensor));
  if (addTransposingLoop(tensors, body, run))
    return;
  Stages stages(*this, tensors);
  if (stages.areSeveral())
    return addStagedLoop(stages, extent(count), extent(run), body);
  addVectors(extent(count), extent(run), lanes(),
             estimateOperations() > 2 * count ? operations()
                                              : extent(2 * count),
             body);
}

void Kernel::addStagedLoop(const Stages &stages, const Extent &count,
                           const Extent &run, LoopBody body) {
  // Short stages overlap without more vectors in each iteration.
  int64_t width = (hasDirectSums() ? 4 : 2) * lanesInRegister();
  Blocking blocks = Blocking::consecutive(count, runForVectors(run, width),
                                          Stages::usualBlock, width);
  auto countBlocks = [&](Emitter &b) { return blocks.count(b); };
  shareItems(countBlocks, operations(), [&](Task &task, Num number) {
    Blocking::Block block = blocks.block(number);
    stages.emit(
        task, blocks.capacity(),
        [&](Stages::Visitor visit) {
          blocks.forEachVector(block, width, visit);
        },
        [&](const Index &index) { body(task, index); });
  });
}

int64_t Kernel::lanesInRegister() const {
  int64_t widest = 32;
  for (Operation &op : work)
    for (Value result : op.getResults())
      if (countOf(result) > 1)
        widest = std::max(widest, isComplex(elementOf(result))
                                      ? 128
                                      : bitsOf(elementOf(result)));
  return backend.target.lanes(widest);
}

bool Kernel::hasDirectSums() const {
  return llvm::any_of(work, [](Operation &op) {
    return isContraction(&op) && !isPackedContraction(&op);
  });
}

int64_t Kernel::lanes() const {
  // A sum is a chain of dependent additions, so more sums must run at once to
  // hide the latency. The same holds for a long run of costly ops, if there is
  // enough work to justify the larger code.
  int64_t count = countOf(results().front()), operations = estimateOperations();
  bool isLong =
      operations > 40 * count || llvm::any_of(work, [](Operation &op) {
        return op.hasTrait<trait::Transcendental>();
      });
  bool isLarge = this->operations().constant() > 64 * operationsPerTask;
  return (hasDirectSums() || (isLong && isLarge) ? 4 : 2) * lanesInRegister();
}

int64_t Kernel::tasksFor(int64_t operations) const {
  int64_t threads = backend.target.threads,
          tasks = std::max<int64_t>(operations / operationsPerTask, 1);
  int64_t mostEach = std::max<int64_t>(
      operations / mostOperationsPerTask / threads, usualTasksEach);
  return tasks < threads ? tasks
                         : std::min(tasks / threads, mostEach) * threads;
}

Num Kernel::tasksFor(Emitter &b, const Extent &operations) const {
  if (std::optional<int64_t> known = operations.constant())
    return b.integer(tasksFor(*known));
  Num all = operations.emit(b), threads = b.integer(backend.target.threads),
      tasks = max(all / operationsPerTask, b.integer(1)),
      mostEach =
          max(all / mostOperationsPerTask / threads, b.integer(usualTasksEach));
  return select(tasks < threads, tasks,
                min(tasks / threads, mostEach) * threads);
}

/// A result this large would be evicted from the cache before it is read, so
/// fetching its lines only to overwrite them wastes a third of the bandwidth.
bool Kernel::streams(unsigned result) const {
  constexpr int64_t leastStreamedBytes = 32 << 20;
  return backend.sizes.typical(totalBytes(typeOf(results()[result]))) >=
             leastStreamedBytes &&
         llvm::none_of(work.getArguments(),
                       [&](Value input) { return isInPlace(input, result); });
}

LogicalResult Kernel::emit() {
  FailureOr<Operation *> root = findRoot();
  if (failed(root) || isEmpty())
    return root;
  if (*root)
    return emitOwnKernel(*this, *root);
  if (Operation *contraction = findPackedContraction(backend.packsUnits))
    emitContractionKernel(*this, contraction);
  else if (int64_t rows = countRows(*this))
    emitRowKernel(*this, rows);
  else
    emitLoopKernel(*this);
  return success();
}

void Kernel::call(Emitter &b, ValueRange arguments) {
  for (func::FuncOp step : steps)
    func::CallOp::create(b, step, arguments);
}

} // namespace rp
