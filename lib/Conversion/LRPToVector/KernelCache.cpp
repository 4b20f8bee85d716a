// One kernel for all twins that do the same work.

#include "KernelCache.h"

#include "mlir/IR/IRMapping.h"
#include "rp/Conversion/HostCalls.h"
#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {

Kernel *KernelCache::get(lrp::TwinOp twin, ArrayRef<Value> buffers,
                         bool mayTakeSeedOffset) {
  SmallVector<unsigned> slots;
  for (Value operand : twin->getOperands())
    slots.push_back(llvm::find(buffers, operand) - buffers.begin());
  auto work = std::make_unique<Region>();
  lrp::buildTensorForm(twin, work->emplaceBlock());
  llvm::hash_code hash = llvm::hash_combine_range(slots);
  bool takesSeedOffset = false;
  work->walk([&](Operation *op) {
    takesSeedOffset |= mayTakeSeedOffset && isStochastic(op);
    hash =
        llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                     op, OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::IgnoreLocations));
  });
  auto &bucket = kernels[hash];
  for (Entry &entry : bucket)
    if (entry.kernel->slots == slots &&
        entry.kernel->takesSeedOffset == takesSeedOffset &&
        OperationEquivalence::isRegionEquivalentTo(
            entry.work.get(), work.get(),
            OperationEquivalence::IgnoreLocations))
      return entry.kernel.get();

  auto types = llvm::map_to_vector(buffers, [](Value buffer) -> Type {
    return storageFor(buffer.getType());
  });
  auto kernel = std::make_unique<Kernel>(lowering, work->front(), slots, types);
  kernel->takesSeedOffset = takesSeedOffset;
  if (failed(emitKernel(*kernel)))
    return nullptr;
  return bucket.emplace_back(Entry{std::move(work), std::move(kernel)})
      .kernel.get();
}

func::FuncOp KernelCache::getCombiner(lrp::AllReduceOp op) {
  TensorBuilder b(op.getLoc(), op.getContext());
  Type elements =
           MemRefType::get({combinedElements}, elementOf(op.getOperand(0))),
       count = MemRefType::get({}, b.getI64Type());
  Region scratch;
  Block *block =
      b.createBlock(&scratch, {}, {elements, elements, count, elements},
                    SmallVector<Location>(4, op.getLoc()));
  auto fusion = lrp::FusionOp::create(b, block->getArguments());
  Type tensor = tensorLike(elements);
  Block *body =
      b.createBlock(&fusion.getBody(), {}, {tensor, tensor, tensorLike(count)},
                    SmallVector<Location>(3, op.getLoc()));
  auto map =
      MapOp::create(b, tensor, body->getArguments().take_front(2), sequence(1));
  ReturnOp::create(b, map.getResults());
  IRMapping mapping;
  op.getBody().cloneInto(&map.getBody(), mapping);
  map.walk([&](RoundOp round) {
    if (round.mayBeStochastic() && !round.getRunCount())
      round.getParametersMutable().append(body->getArgument(2));
  });

  // A map is a loop kernel, which has one step. Its count differs between
  // calls.
  Kernel *kernel = get(fusion, llvm::to_vector_of<Value>(block->getArguments()),
                       /*mayTakeSeedOffset=*/false);
  return kernel ? kernel->steps.front().function : nullptr;
}

} // namespace rp
