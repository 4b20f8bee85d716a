// Chooses the kind of GPU kernel for a twin, and emits its launches.

#include "GpuKernel.h"

#include "../Kernels/Rows.h"
#include "../Kernels/Sequences.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Conversion/HostCalls.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// A launch's arguments may take 32,764 bytes.
constexpr size_t mostBuffers = 4090;
/// With fewer elements, or more work for each, more threads beat wider loads.
constexpr int64_t leastForLanes = 1 << 12, mostWorkForLanes = 64;

} // namespace

Thread::Thread(GpuKernel &kernel, Block &entry, int64_t blocks)
    : Worker(kernel, kernel.library, entry), function(entry.getParentOp()) {
  auto counter = [&](Value id, int64_t count) {
    return Index::variable(b.wrap(id).cast<arith::IndexCastOp>(b.getI64Type()),
                           count - 1);
  };
  block = counter(gpu::BlockIdOp::create(b, gpu::Dimension::x), blocks);
  number =
      counter(gpu::ThreadIdOp::create(b, gpu::Dimension::x), threadsPerBlock);
}

Value Thread::share(int64_t bytes) {
  auto kernel = cast<gpu::GPUFuncOp>(function);
  Value memory = kernel.addWorkgroupAttribution(
      MemRefType::get(
          {bytes}, b.getI8Type(), MemRefLayoutAttrInterface(),
          b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup)),
      b.getLoc());
  kernel.setWorkgroupAttributionAttr(kernel.getNumWorkgroupAttributions() - 1,
                                     "llvm.align",
                                     b.getI64IntegerAttr(gpuAlignment));
  return memory;
}

Buffer Thread::viewOf(Value shared, int64_t offset, Type element,
                      int64_t count) {
  MemRefType type =
      MemRefType::Builder(storageFor(element, count))
          .setMemorySpace(cast<MemRefType>(shared.getType()).getMemorySpace());
  return {memref::ViewOp::create(b, type, shared,
                                 b.constant(b.getIndexAttr(offset)).value(),
                                 ValueRange()),
          element};
}

void Thread::synchronize() { gpu::BarrierOp::create(b); }

Num Thread::exchange(Num value, int64_t mask) {
  auto ofWord = [&](Num word) {
    return b.wrap(gpu::ShuffleOp::create(b, word.resize(32).value(),
                                         static_cast<int32_t>(mask),
                                         threadsPerWarp, gpu::ShuffleMode::XOR)
                      .getShuffleResult());
  };
  Nums lanes;
  for (int64_t lane = 0; lane < value.lanes(); ++lane) {
    Num own = value.isFloat() ? value.lane(lane).bits() : value.lane(lane);
    Num bits = ofWord(own).resize(own.width());
    if (own.width() == 64)
      bits = bits | (ofWord(own >> 32).resize(64) << 32);
    lanes.push_back(value.isFloat() ? bits.asFloat() : bits);
  }
  return b.concatenate(lanes);
}

void Thread::forEach(int64_t count, function_ref<void(const Index &)> body) {
  int64_t rounds = llvm::divideCeilSigned(count, threadsPerBlock);
  b.loop(rounds, [&](Num round) {
    Index item = Index::variable(round, rounds - 1) * threadsPerBlock + number;
    Num position = item.emit(b);
    b.when(item.isWithin(count) ? b.boolean(true) : position < count,
           [&] { body(Index::variable(position, count - 1)); });
  });
}

void GpuKernel::addStep(int64_t blocks, function_ref<void(Thread &)> body,
                        ArrayRef<int64_t> arguments) {
  Location loc = work.getTerminator()->getLoc();
  OpBuilder b(loc.getContext());
  SmallVector<Type> types = getArgumentTypes();
  if (!arguments.empty())
    types.push_back(b.getI64Type());
  auto function = gpu::GPUFuncOp::create(b, loc, library.makeName("kernel"),
                                         b.getFunctionType(types, {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  function.setKnownBlockSizeAttr(
      b.getDenseI32ArrayAttr({threadsPerBlock, 1, 1}));
  function.setKnownGridSizeAttr(
      b.getDenseI32ArrayAttr({static_cast<int32_t>(blocks), 1, 1}));
  // LLVM infers from these attributes which loads it may vectorize.
  DictionaryAttr promises = b.getDictionaryAttr(
      {b.getNamedAttr("llvm.align", b.getI64IntegerAttr(gpuAlignment)),
       b.getNamedAttr("llvm.noalias", b.getUnitAttr())});
  function.setAllArgAttrs(llvm::map_to_vector(types, [&](Type type) {
    return isa<MemRefType>(type) ? promises : b.getDictionaryAttr({});
  }));
  library.insert(function);

  Thread thread(*this, function.front(), blocks);
  if (!arguments.empty())
    thread.argument = thread.b.wrap(function.getArgument(types.size() - 1));
  body(thread);
  gpu::ReturnOp::create(thread.b);
  eraseUnused(function.front());
  if (arguments.empty())
    launches.push_back({function, blocks, std::nullopt});
  for (int64_t argument : arguments)
    launches.push_back({function, blocks, argument});
}

void GpuKernel::addThreads(int64_t count,
                           function_ref<void(Thread &, const Index &)> body,
                           ArrayRef<int64_t> arguments) {
  if (count == 0)
    return;
  addStep(
      llvm::divideCeilSigned(count, threadsPerBlock),
      [&](Thread &thread) {
        Index item = thread.block * threadsPerBlock + thread.number;
        Num position = item.emit(thread.b);
        thread.b.when(
            item.isWithin(count) ? thread.b.boolean(true) : position < count,
            [&] { body(thread, Index::variable(position, count - 1)); });
      },
      arguments);
}

void GpuKernel::addLoop(ValueRange tensors, LoopBody body, int64_t run) {
  int64_t count = countOf(tensors.front());
  if (count == 0)
    return;
  for (Value tensor : tensors)
    run = std::gcd(run, runLengthOf(tensor));
  int64_t lanes =
      count >= leastForLanes && estimateOperations() <= mostWorkForLanes * count
          ? lanesForRun(run)
          : 1;
  addThreads(count / lanes, [&](Thread &thread, const Index &item) {
    body(thread, item * lanes + Index::lanes(lanes));
  });
}

void GpuKernel::emitOwnKernel(Operation *root) {
  TypeSwitch<Operation *>(root)
      .Case([&](DynamicUpdateSliceOp op) { emitUpdateKernel(*this, op); })
      .Case([&](ScatterOp op) { emitScatterKernel(*this, op); })
      .Case(
          [&](SelectAndScatterOp op) { emitSelectAndScatterKernel(*this, op); })
      .Case([&](ReduceWindowOp op) {
        addThreads(countOf(op.getResult(0)) / getCumulation(op)->length,
                   [&](Thread &thread, const Index &line) {
                     scanLines(thread, op, line);
                   });
      })
      .Case<SortOp, TopKOp>([&](Operation *op) { emitSortKernel(*this, op); })
      .DefaultUnreachable("no other op needs a kernel of its own");
}

LogicalResult GpuKernel::emit(Operation *root, bool tilesUnits) {
  if (isEmpty())
    return success();
  if (buffers.size() > mostBuffers ||
      work.walk(
              [](Operation *op) { return WalkResult(failure(needsSleef(op))); })
          .wasInterrupted())
    return failure();
  if (root)
    emitOwnKernel(root);
  else if (Operation *contraction = findPackedContraction(tilesUnits))
    emitTiledKernel(*this, contraction);
  else if (int64_t rows = countRows(*this))
    emitRowKernel(*this, rows);
  else
    emitLoopKernel(*this);
  return success();
}

void GpuKernel::call(Emitter &b, ValueRange arguments) {
  auto sizeOf = [&](int64_t count) {
    Value one = b.constant(b.getIndexAttr(1)).value();
    return gpu::KernelDim3{b.constant(b.getIndexAttr(count)).value(), one, one};
  };
  for (const Launch &launch : launches) {
    SmallVector<Value> all(arguments);
    if (launch.argument)
      all.push_back(b.integer(*launch.argument).value());
    gpu::KernelDim3 grid = sizeOf(launch.blocks);
    gpu::LaunchFuncOp::create(b, cast<gpu::GPUFuncOp>(launch.function), grid,
                              sizeOf(threadsPerBlock), Value(), all);
  }
}

} // namespace rp
