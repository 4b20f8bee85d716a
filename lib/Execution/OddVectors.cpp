// Keeps vectors of any length in vector registers.

#include "OddVectors.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"

namespace rp {
namespace {

unsigned lanesOf(const llvm::Value *x) {
  auto *type = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  return type ? type->getNumElements() : 1;
}

/// Inserts a copy of `x` with this many lanes, of which any new ones are
/// poison.
llvm::Value *resize(llvm::Value *x, unsigned lanes,
                    llvm::BasicBlock::iterator before) {
  unsigned kept = std::min(lanes, lanesOf(x));
  return llvm::IRBuilder<>(before->getParent(), before)
      .CreateShuffleVector(x,
                           llvm::createSequentialMask(0, kept, lanes - kept));
}

/// Replaces the phi by a padded one, and returns its unpadded value.
llvm::Instruction *padPhi(llvm::PHINode *phi) {
  unsigned lanes = lanesOf(phi), padded = llvm::bit_ceil(lanes);
  llvm::PHINode *wide = llvm::PHINode::Create(
      llvm::FixedVectorType::get(phi->getType()->getScalarType(), padded),
      phi->getNumIncomingValues(), "", phi->getIterator());
  for (auto [value, block] : llvm::zip(phi->incoming_values(), phi->blocks()))
    // Two edges from one block must bring the same value.
    wide->addIncoming(
        wide->getBasicBlockIndex(block) >= 0
            ? wide->getIncomingValueForBlock(block)
            : resize(value, padded, block->getTerminator()->getIterator()),
        block);
  llvm::Value *narrow =
      resize(wide, lanes, phi->getParent()->getFirstInsertionPt());
  phi->replaceAllUsesWith(narrow);
  phi->eraseFromParent();
  return llvm::cast<llvm::Instruction>(narrow);
}

/// Lets the users in other blocks read a padded copy. None may be a phi.
void padForOtherBlocks(llvm::Instruction *x) {
  llvm::Value *wide = nullptr;
  llvm::SmallDenseMap<llvm::BasicBlock *, llvm::Value *> copies;
  for (llvm::Use *use : llvm::to_vector(llvm::make_pointer_range(x->uses()))) {
    llvm::BasicBlock *block =
        llvm::cast<llvm::Instruction>(use->getUser())->getParent();
    if (block == x->getParent())
      continue;
    if (!wide)
      wide = resize(x, llvm::bit_ceil(lanesOf(x)), ++x->getIterator());
    llvm::Value *&copy = copies[block];
    if (!copy)
      copy = resize(wide, lanesOf(x), block->getFirstInsertionPt());
    use->set(copy);
  }
}

} // namespace

llvm::PreservedAnalyses
PadOddVectorsPass::run(llvm::Function &function,
                       llvm::FunctionAnalysisManager &) {
  llvm::SmallVector<llvm::Instruction *> odd;
  for (llvm::Instruction &x : llvm::instructions(function))
    if (!llvm::isPowerOf2_32(lanesOf(&x)))
      odd.push_back(&x);
  for (llvm::Instruction *&x : odd)
    if (auto *phi = llvm::dyn_cast<llvm::PHINode>(x))
      x = padPhi(phi);
  for (llvm::Instruction *x : odd)
    padForOtherBlocks(x);
  return odd.empty() ? llvm::PreservedAnalyses::all()
                     : llvm::PreservedAnalyses::none();
}

} // namespace rp
