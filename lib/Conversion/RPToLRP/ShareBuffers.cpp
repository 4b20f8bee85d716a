// Removes the copies that are not needed.

#include "Steps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "rp/Transforms/KernelKinds.h"

using namespace mlir;

namespace rp {
namespace {

/// Whether the twin's outputs begin as copies of inputs. Sharing a buffer then
/// saves the copy.
bool startsFromInput(lrp::TwinOp twin) {
  if (auto fusion = dyn_cast<lrp::FusionOp>(*twin))
    return llvm::any_of(fusion.getBody().front(),
                        [](Operation &op) { return isUpdate(&op); });
  return isa<lrp::CopyOp, lrp::OptimizationBarrierOp, lrp::DynamicUpdateSliceOp,
             lrp::ScatterOp>(twin);
}

bool isBranch(Operation *op) { return isa<lrp::IfOp, lrp::CaseOp>(op); }

bool canOverwrite(Operation *op, Value read, Value written);

/// Whether the block no longer needs `read` once it begins to write `written`.
bool canOverwrite(Block &block, Value read, Value written) {
  Operation *first = nullptr;
  for (Operation *user : written.getUsers())
    if (Operation *step = block.findAncestorOpInBlock(*user);
        step && (!first || step->isBeforeInBlock(first)))
      first = step;
  return first && canOverwrite(first, read, written) &&
         llvm::none_of(read.getUsers(), [&](Operation *user) {
           Operation *step = block.findAncestorOpInBlock(*user);
           return step && first->isBeforeInBlock(step);
         });
}

/// Whether `op`, which overwrites all of `written`, could write `read` instead.
bool canOverwrite(Operation *op, Value read, Value written) {
  if (isBranch(op))
    return op->getOperand(0) != written &&
           llvm::all_of(op->getRegions(), [&](Region &region) {
             return canOverwrite(region.front(), read, written);
           });
  auto twin = dyn_cast<lrp::TwinOp>(op);
  if (!twin || llvm::is_contained(twin.getInputs(), written))
    return false;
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

/// Replaces the temporary `source`, which `op` reads, by `target`, which it
/// writes, if their contents are never needed at the same time.
void tryShare(Operation *op, Value source, Value target) {
  Block *block = op->getBlock();
  auto alloc = source.getDefiningOp<memref::AllocOp>();
  if (!alloc || alloc->getBlock() != block ||
      source.getType() != target.getType() ||
      op->isAncestor(target.getParentRegion()->getParentOp()) ||
      !canOverwrite(op, source, target))
    return;

  Operation *first = op;
  bool readLater = false, writtenLater = false;
  for (Value buffer : {source, target})
    for (Operation *user : buffer.getUsers()) {
      Operation *step = block->findAncestorOpInBlock(*user);
      if (!step || step == op)
        continue;
      if (op->isBeforeInBlock(step)) {
        readLater |= buffer == source;
        // A call does not declare its memory effects, so assume that it writes.
        writtenLater |= isa<CallOpInterface>(user) ||
                        hasEffect<MemoryEffects::Write>(user, buffer);
      } else if (buffer == source) {
        if (step->isBeforeInBlock(first))
          first = step;
      } else if (step == first) {
        if (!canOverwrite(first, target, source))
          return;
      } else if (first->isBeforeInBlock(step)) {
        return;
      }
    }
  if (readLater && (writtenLater || !isa<lrp::CopyOp>(op)))
    return;

  if (Operation *other = target.getDefiningOp();
      other && other->getBlock() == block && alloc->isBeforeInBlock(other))
    other->moveBefore(alloc);
  source.replaceAllUsesWith(target);
  alloc.erase();
}

} // namespace

void shareBuffers(Block &block) {
  SmallVector<Operation *> candidates;
  for (Operation &op : block) {
    auto twin = dyn_cast<lrp::TwinOp>(op);
    if (twin ? startsFromInput(twin) : isBranch(&op))
      candidates.push_back(&op);
    if (!twin)
      for (Region &region : op.getRegions())
        shareBuffers(region.front());
  }
  // Go backward, so that a chain of updates ends up in the last update's
  // buffer. A branch is part of the chain if one of its twins is.
  for (Operation *op : llvm::reverse(candidates))
    op->walk([&](lrp::TwinOp twin) {
      if (startsFromInput(twin))
        for (size_t output = 0; output < twin.getNumOutputs(); ++output)
          for (size_t input = 0; input < twin.getInputs().size(); ++input)
            tryShare(op, twin.getInputs()[input], twin.getOutputs()[output]);
      if (isa<lrp::CopyOp>(twin) && llvm::all_equal(twin->getOperands()))
        twin.erase();
    });
}

} // namespace rp
