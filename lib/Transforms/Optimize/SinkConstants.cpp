// Moves splat constants to the blocks that use them.

#include "rp/Dialect/RP/RPOps.h"
#include "rp/Transforms/Rewrites.h"
using namespace mlir;

namespace rp {

void sinkConstants(ModuleOp module) {
  module.walk([](ConstantOp constant) {
    if (!constant.getValue().isSplat() || constant->use_empty())
      return;
    DenseMap<Block *, Value> copies{{constant->getBlock(), constant}};
    for (OpOperand &use : llvm::make_early_inc_range(constant->getUses())) {
      Block *block = use.getOwner()->getBlock();
      Value &copy = copies[block];
      if (!copy)
        copy = OpBuilder::atBlockBegin(block).clone(*constant)->getResult(0);
      if (copy != use.get())
        use.set(copy);
    }
    if (constant->use_empty())
      constant.erase();
  });
}

} // namespace rp
