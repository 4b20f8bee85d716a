// Decides the order in which reductions and cumulative sums add up, from their
// shapes. docs/semantics.md gives that order in full.

#ifndef RP_DIALECT_RP_ORDER_H
#define RP_DIALECT_RP_ORDER_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// The op reduces rows that lie contiguously, by interleaved partial results.
/// Any other reduction goes in index order.
bool isRowReduction(Operation *op);
/// How many partial results a row has; a power of two.
int64_t countPartials(ReduceOp op);

/// The shortest scan, and the blocks that a long one is cut into.
constexpr int64_t scanBlock = 16;
/// The op is a cumulative window that is long enough to run as one pass.
bool isScan(Operation *op);
/// The op is a long cumulative sum, product, maximum or minimum, and so may be
/// cut into blocks.
bool isReorderableScan(ReduceWindowOp op);

} // namespace rp

#endif // RP_DIALECT_RP_ORDER_H
