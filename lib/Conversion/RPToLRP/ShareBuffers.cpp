// Removes the copies that are not needed.

#include "Steps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

/// The twin's outputs begin as copies of inputs, so sharing saves that work.
bool startsFromInput(lrp::TwinOp twin) {
  if (auto fusion = dyn_cast<lrp::FusionOp>(*twin))
    return llvm::any_of(fusion.getBody().front(),
                        [](Operation &op) { return isUpdate(&op); });
  return isa<lrp::CopyOp, lrp::OptimizationBarrierOp, lrp::DynamicUpdateSliceOp,
             lrp::ScatterOp>(twin);
}

/// Whether `twin`, which writes `written`, could write to `read` instead.
bool canOverwrite(lrp::TwinOp twin, Value read, Value written) {
  OperandRange outputs = twin.getOutputs();
  auto output = llvm::find(outputs, written);
  if (output == outputs.end() || llvm::is_contained(outputs, read))
    return false;
  for (auto [number, input] : llvm::enumerate(twin.getInputs()))
    if (input == read &&
        !lrp::canShareBuffer(twin, number, output - outputs.begin()))
      return false;
  return true;
}

/// Replaces the temporary `source`, which `twin` reads, by `target`, which it
/// writes, if their contents are never needed at the same time.
void tryShare(lrp::TwinOp twin, Value source, Value target) {
  Block *block = twin->getBlock();
  auto alloc = source.getDefiningOp<memref::AllocOp>();
  if (!alloc || alloc->getBlock() != block ||
      source.getType() != target.getType() ||
      llvm::is_contained(twin.getInputs(), target) ||
      !canOverwrite(twin, source, target))
    return;

  Operation *first = twin;
  bool readLater = false, writtenLater = false;
  for (Value buffer : {source, target})
    for (Operation *user : buffer.getUsers()) {
      Operation *step = block->findAncestorOpInBlock(*user);
      if (!step || step == twin)
        continue;
      if (twin->isBeforeInBlock(step)) {
        readLater |= buffer == source;
        // A call does not say what it writes.
        writtenLater |= isa<CallOpInterface>(user) ||
                        hasEffect<MemoryEffects::Write>(user, buffer);
      } else if (buffer == source) {
        if (step->isBeforeInBlock(first))
          first = step;
      } else if (step == first) {
        auto writer = dyn_cast<lrp::TwinOp>(first);
        if (!writer || !canOverwrite(writer, target, source))
          return;
      } else if (first->isBeforeInBlock(step)) {
        return;
      }
    }
  if (readLater && (writtenLater || !isa<lrp::CopyOp>(twin)))
    return;

  if (Operation *other = target.getDefiningOp();
      other && other->getBlock() == block && alloc->isBeforeInBlock(other))
    other->moveBefore(alloc);
  source.replaceAllUsesWith(target);
  alloc.erase();
}

} // namespace

void shareBuffers(Block &block) {
  SmallVector<lrp::TwinOp> candidates;
  for (Operation &op : block) {
    auto twin = dyn_cast<lrp::TwinOp>(op);
    if (twin && startsFromInput(twin))
      candidates.push_back(twin);
    else if (!twin)
      for (Region &region : op.getRegions())
        shareBuffers(region.front());
  }
  // Backward, so that a chain of updates ends up in the buffer of its last
  // link.
  for (lrp::TwinOp twin : llvm::reverse(candidates)) {
    for (size_t output = 0; output < twin.getNumOutputs(); ++output)
      for (size_t input = 0; input < twin.getInputs().size(); ++input)
        tryShare(twin, twin.getInputs()[input], twin.getOutputs()[output]);
    if (isa<lrp::CopyOp>(twin) && llvm::all_equal(twin->getOperands()))
      twin.erase();
  }
}

} // namespace rp
