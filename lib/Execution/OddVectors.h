// Keeps vectors of any length in vector registers.

#ifndef RP_LIB_EXECUTION_ODDVECTORS_H
#define RP_LIB_EXECUTION_ODDVECTORS_H

#include "llvm/IR/PassManager.h"

namespace rp {

/// LLVM's backend takes a long vector apart into scalars wherever it passes
/// from one block to another, unless its length is a power of two. The last
/// vector of a row seldom is. This pass pads such vectors for that passage.
struct PadOddVectorsPass : llvm::PassInfoMixin<PadOddVectorsPass> {
  static llvm::PreservedAnalyses run(llvm::Function &function,
                                     llvm::FunctionAnalysisManager &);
};

} // namespace rp

#endif // RP_LIB_EXECUTION_ODDVECTORS_H
