#ifndef RP_TRANSFORMS_KERNELKINDS_H
#define RP_TRANSFORMS_KERNELKINDS_H

#include "Dialect/RP/RPOps.h"

// What fusion and code generation must agree on: how each op will be run.
namespace rp {

/// The op only changes which element of its first operand is read.
bool isView(Operation *op);

/// The op starts from its operand and changes part of it.
inline bool isUpdate(Operation *op) {
  return isa<DynamicUpdateSliceOp, ScatterOp>(op);
}

/// The op is a cumulative window that is long enough to run as one pass.
bool isScan(Operation *op);

/// The op's kernel is not a loop over its results, so it can only be the root
/// of a fusion.
inline bool needsOwnKernel(Operation *op) {
  return isUpdate(op) || isScan(op) ||
         isa<SortOp, TopKOp, SelectAndScatterOp>(op);
}

/// The op is a long cumulative sum, product, maximum or minimum, and so may be
/// combined in any order.
bool isReorderableScan(ReduceWindowOp op);

/// The shortest scan.
constexpr int64_t scanBlock = 16;

/// The op is pointwise and takes a few instructions.
bool isCheap(Operation *op);

/// The op reduces rows that lie contiguously, and may reorder them: its vectors
/// run along each row. Those of any other reduction run across the results.
bool isRowReduction(Operation *op);

/// The op is a dot or convolution that is worth packing into register tiles.
/// Any other is summed directly, with vectors across its results.
bool isPackedContraction(Operation *op);

/// A dot or a convolution as `batches` products of matrices.
struct MatrixSizes {
  static MatrixSizes of(Operation *op);
  int64_t batches, rows, columns, depth;
};

} // namespace rp

#endif // RP_TRANSFORMS_KERNELKINDS_H
