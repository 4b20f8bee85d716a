// Chooses the kind of CPU kernel for a twin, and emits its steps and tasks.

#include "Kernel.h"

#include "../Kernels/Rows.h"

#include "rp/Dialect/LRP/LRPOps.h"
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

} // namespace

Task::Task(Kernel &kernel, func::FuncOp function)
    : Worker(kernel, kernel.backend, function.front()),
      entry(function.front()) {
  values.cacheBytes = kernel.backend.target.l2CacheBytes;
  // Two registers of running values hide the latency of combining.
  values.rowBits = 2 * kernel.backend.target.vectorBits;
}

Buffer Task::allocate(Type element, int64_t count) {
  auto start = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &entry);
  MemRefType type = storageFor(element, count);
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
  func::ReturnOp::create(b);
}

void Kernel::addStep(int64_t tasks, function_ref<void(Task &)> body,
                     ArrayRef<int64_t> arguments) {
  Location loc = work.getTerminator()->getLoc();
  Type word = IntegerType::get(loc.getContext(), 64);
  SmallVector<Type> types = getArgumentTypes();
  if (!arguments.empty())
    types.push_back(word);
  size_t shared = types.size();
  if (tasks > 1)
    types.push_back(word);

  func::FuncOp function =
      backend.addFunction(loc, tasks > 1 ? "task" : "kernel", types);
  Task task(*this, function);
  task.number = tasks > 1 ? task.b.wrap(function.getArguments().back())
                          : task.b.integer(0);
  if (!arguments.empty())
    task.argument = task.b.wrap(function.getArgument(shared - 1));
  body(task);
  task.finish();

  if (tasks > 1) {
    func::FuncOp callee = function;
    if (tasks > backend.target.threads &&
        estimateOperations() / tasks >= operationsPerDynamicTask)
      callee->setAttr(dynamicTasksAttrName, task.b.getUnitAttr());
    function = backend.addFunction(loc, "kernel", TypeRange(types).drop_back());
    Emitter b(loc, function.front());
    auto bound = [&](int64_t value) {
      return b.constant(b.getIndexAttr(value)).value();
    };
    scf::ParallelOp::create(
        b, bound(0), bound(tasks), bound(1),
        [&](OpBuilder &inner, Location, ValueRange number) {
          SmallVector<Value> operands(function.getArguments());
          operands.push_back(
              arith::IndexCastOp::create(inner, loc, word, number.front()));
          func::CallOp::create(inner, loc, callee, operands);
        });
    func::ReturnOp::create(b);
  }
  if (arguments.empty())
    steps.push_back({function, std::nullopt});
  for (int64_t argument : arguments)
    steps.push_back({function, argument});
}

void Kernel::addLoop(ValueRange tensors, LoopBody body, int64_t run) {
  int64_t count = countOf(tensors.front());
  if (count == 0)
    return;
  for (Value tensor : tensors)
    run = std::gcd(run, runLengthOf(tensor));
  if (addTransposingLoop(tensors, body, run))
    return;

  int64_t width = lanes(),
          tasks = tasksFor(std::max(estimateOperations(), 2 * count));
  Blocking blocks = Blocking::consecutive(
      count, run, llvm::divideCeilSigned(count, tasks), width);

  addStep(blocks.count(), [&](Task &task) {
    blocks.forEachVector(
        blocks.block(task.number), width,
        [&](const Index &index, const Index &) { body(task, index); });
  });
}

int64_t Kernel::lanes() const {
  int64_t widest = 32, registers = 2;
  for (Operation &op : work) {
    for (Value result : op.getResults())
      if (countOf(result) > 1)
        widest = std::max(widest, isComplex(elementOf(result))
                                      ? 128
                                      : bitsOf(elementOf(result)));
    // A sum is a chain of dependent additions, so more sums must run at once to
    // hide the latency.
    if (isContraction(&op) && !isPackedContraction(&op))
      registers = 4;
  }
  // The same holds for a long run of costly ops, if there is enough work to
  // justify the larger code.
  int64_t count = countOf(results().front()), operations = estimateOperations();
  bool isLong =
      operations > 40 * count || llvm::any_of(work, [](Operation &op) {
        return op.hasTrait<trait::Transcendental>();
      });
  if (isLong && operations > 64 * operationsPerTask)
    registers = 4;
  return registers * backend.target.lanes(widest);
}

int64_t Kernel::tasksFor(int64_t operations) const {
  int64_t threads = backend.target.threads,
          tasks = std::max<int64_t>(operations / operationsPerTask, 1);
  int64_t mostEach =
      std::max<int64_t>(operations / mostOperationsPerTask / threads, 24);
  return tasks < threads ? tasks
                         : std::min(tasks / threads, mostEach) * threads;
}

/// A result this large would be evicted from the cache before it is read, so
/// fetching its lines only to overwrite them wastes a third of the bandwidth.
bool Kernel::streams(unsigned result) const {
  constexpr int64_t leastStreamedBytes = 32 << 20;
  return totalBytes(typeOf(results()[result])) >= leastStreamedBytes &&
         llvm::none_of(work.getArguments(),
                       [&](Value input) { return isInPlace(input, result); });
}

LogicalResult Kernel::emit() {
  FailureOr<Operation *> root = findRoot();
  if (failed(root) || isEmpty())
    return root;
  if (*root)
    return emitOwnKernel(*this, *root);
  if (emitPlainDotKernel(*this))
    return success();
  if (Operation *contraction = findPackedContraction(backend.packsUnits))
    emitPackedKernel(*this, contraction);
  else if (int64_t rows = countRows(*this))
    emitRowKernel(*this, rows);
  else
    emitLoopKernel(*this);
  return success();
}

void Kernel::call(Emitter &b, ValueRange arguments) {
  for (const Step &step : steps) {
    SmallVector<Value> all(arguments);
    if (step.argument)
      all.push_back(b.integer(*step.argument).value());
    func::CallOp::create(b, step.function, all);
  }
}

} // namespace rp
