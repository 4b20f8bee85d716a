// One kernel for all twins that do the same work.

#include "KernelCache.h"

using namespace mlir;

namespace rp {

TwinKernel *KernelCache::get(lrp::TwinOp twin, ArrayRef<Value> buffers,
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
  std::unique_ptr<TwinKernel> kernel =
      backend.emitKernel({work->front(), slots, types, takesSeedOffset});
  if (!kernel)
    return nullptr;
  return bucket.emplace_back(Entry{std::move(work), std::move(kernel)})
      .kernel.get();
}

} // namespace rp
