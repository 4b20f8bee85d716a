// Finds the contractions whose factors are all bf16 values.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_BF16FACTORS_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_BF16FACTORS_H

#include "mlir/IR/Operation.h"

namespace rp {

/// Sets `mark::bf16Factors` on those under `root`, and removes it from the
/// others. It must come before fusion, which hides an operand's producer.
void markBf16Factors(mlir::Operation *root);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_BF16FACTORS_H
