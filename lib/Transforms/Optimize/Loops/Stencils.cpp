// Lets a stencil's loop alternate between two buffers.

#include "Stencils.h"

#include "Unrolling.h"

#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {
namespace {

constexpr int64_t leastSteps = 8, leastElements = 1 << 12;

/// Whether a step overwrites a fixed window that is most of this state, and
/// also reads the state.
bool isStencil(BlockArgument state) {
  ValueRange next = returnedBy(*state.getParentRegion());
  auto update =
      next[state.getArgNumber()].getDefiningOp<DynamicUpdateSliceOp>();
  return update && update.getOperand() == state && !state.hasOneUse() &&
         !llvm::is_contained(next, state) && isStatic(update) &&
         llvm::all_of(update.getStartIndices(), getSplatElement) &&
         countOf(update.getUpdate()) >=
             std::max(leastElements, countOf(state) / 2);
}

void alternate(WhileOp loop, int64_t steps, ArrayRef<unsigned> stencils) {
  TensorBuilder b(loop);
  // Each stencil is written into its part of `targets`.
  auto takeStep = [&](ValueRange state, ValueRange targets) {
    SmallVector<Value> next = copyStep(b, loop, state);
    for (auto [number, target] : llvm::zip(stencils, targets))
      next[number].getDefiningOp()->setOperand(0, target);
    return next;
  };
  auto stencilsIn = [&](ValueRange state) {
    return llvm::map_to_vector(stencils,
                               [&](unsigned number) { return state[number]; });
  };

  SmallVector<Value> first = steps % 2 ? takeStep(loop.getInputs(), {})
                                       : SmallVector<Value>(loop.getInputs());
  size_t count = first.size();
  first.append(stencilsIn(first));
  SmallVector<Type> types(ValueRange(first).getTypes());
  auto doubled = WhileOp::create(b, types, first);
  doubled->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
  doubled.getCond().takeBody(loop.getCond());
  for (Type type : ArrayRef(types).drop_front(count))
    doubled.getCond().addArgument(type, loop.getLoc());

  ValueRange all =
      b.createBlock(&doubled.getBody(), {}, types,
                    SmallVector<Location>(types.size(), loop.getLoc()))
          ->getArguments();
  SmallVector<Value> middle =
                         takeStep(all.take_front(count), all.drop_front(count)),
                     last = takeStep(middle, stencilsIn(all));
  last.append(stencilsIn(middle));
  ReturnOp::create(b, last);
  loop->replaceAllUsesWith(doubled.getResults().take_front(count));
  loop.erase();
}

} // namespace

void alternateBuffers(ModuleOp module) {
  module.walk([](WhileOp loop) {
    SmallVector<unsigned> stencils;
    for (BlockArgument state : loop.getBody().getArguments())
      if (isStencil(state))
        stencils.push_back(state.getArgNumber());
    int64_t steps = countSteps(loop).value_or(0);
    if (!stencils.empty() && steps >= leastSteps && mayCopyBody(loop))
      alternate(loop, steps, stencils);
  });
}

} // namespace rp
