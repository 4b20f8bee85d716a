// Decides the order in which reductions and cumulative sums add up, from their
// shapes. docs/semantics.md gives that order in full.

#ifndef RP_DIALECT_RP_ORDER_H
#define RP_DIALECT_RP_ORDER_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Whether the op reduces contiguous rows, using interleaved partial results.
/// Any other reduction runs in index order.
bool isRowReduction(Operation *op);
/// How many partial results a row has; a power of two.
int64_t countPartials(ReduceOp op);

/// The minimum length of a scan, and the block size that long scans are cut
/// into.
constexpr int64_t scanBlock = 16;
/// Whether the op is a cumulative `reduce_window` that is long enough to run as
/// a single pass.
bool isScan(Operation *op);
/// Whether the op is a long cumulative sum, product, maximum or minimum, which
/// may be cut into blocks.
bool isReorderableScan(ReduceWindowOp op);

} // namespace rp

#endif // RP_DIALECT_RP_ORDER_H
