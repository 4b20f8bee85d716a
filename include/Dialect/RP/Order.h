// Decides the order in which reductions and cumulative sums add up.
// docs/semantics.md gives that order in full.

#ifndef RP_DIALECT_RP_ORDER_H
#define RP_DIALECT_RP_ORDER_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// A sum adds this many terms from left to right, and then the totals of such
/// groups in the same way.
constexpr int64_t sumGroup = 16;
/// The symbolic sizes in a sum's length multiply to at most this.
constexpr int64_t mostSymbolicTerms = 1 << 24;

/// Whether the op is a sum or product of floats, whose bits show its order.
bool isRoundedSum(ReduceOp op);
/// Whether the op reduces the last dimensions, whatever their sizes.
bool reducesLastDims(ReduceOp op);
/// Whether the op reduces contiguous rows that are long enough for vectors.
bool isRowReduction(Operation *op);
/// How many interleaved partial results a row has; a power of two.
int64_t countPartials(ReduceOp op);

/// The minimum length of a scan, and the block size that long scans are cut
/// into.
constexpr int64_t scanBlock = 16;
/// Whether the op is a cumulative `reduce_window` that is long enough to run as
/// a single pass.
bool isScan(Operation *op);
/// Whether the op is a long cumulative sum, product, maximum or minimum, which
/// is cut into blocks.
bool isReorderableScan(ReduceWindowOp op);
/// Whether the op is such a scan, and gives the same bits in a single pass.
bool isExactScan(ReduceWindowOp op);

} // namespace rp

#endif // RP_DIALECT_RP_ORDER_H
