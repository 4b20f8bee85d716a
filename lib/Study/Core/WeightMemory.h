// Decides how a study spends memory on a model's weights.

#ifndef RP_LIB_STUDY_CORE_WEIGHTMEMORY_H
#define RP_LIB_STUDY_CORE_WEIGHTMEMORY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Support/LLVM.h"

namespace rp {

struct WeightMemory {
  static FailureOr<WeightMemory> of(func::FuncOp function);

  /// Into how many stages to cut the program, so that the weights of two stages
  /// stay in memory. It is 1 if all the weights do.
  int64_t countStages() const;
  /// The bytes that each of `ranks` ranks may spend on rounded copies.
  int64_t bytesForCopies(int64_t ranks) const;

  /// The bytes that weights may take, and those that the model's own take.
  uint64_t room = 0, weights = 0;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_WEIGHTMEMORY_H
