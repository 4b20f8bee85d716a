// The dimension numbers that a gather and a scatter share.

#ifndef RP_DIALECT_RP_INDEXING_H
#define RP_DIALECT_RP_INDEXING_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// What a gather and a scatter have in common: windows of an operand, at starts
/// that a tensor of indices gives, laid side by side in a third tensor. That is
/// a gather's result and a scatter's updates.
struct Indexing {
  Indexing(GatherDimensionsAttr dims, Value operand, Value indices);
  Indexing(ScatterDimensionsAttr dims, Value operand, Value indices);

  /// The operand's dimensions that `windowDims` run along.
  Dims operandWindowDims() const {
    return otherDims(rankOf(operand), collapsedDims, operandBatchDims);
  }
  /// The dimensions of the indices that tell one window from another.
  Dims indexDims() const { return otherDims(rankOf(indices), indexVectorDim); }
  /// The rank of the third tensor.
  int64_t rank() const {
    return static_cast<int64_t>(windowDims.size() + indexDims().size());
  }
  /// The third tensor's dimensions that match `indexDims`.
  Dims windowNumberDims() const { return otherDims(rank(), windowDims); }

  Value operand, indices;
  /// The third tensor's dimensions that run within a window.
  ArrayRef<int64_t> windowDims;
  ArrayRef<int64_t> collapsedDims, operandBatchDims, indicesBatchDims;
  /// The operand's dimension for each component of a start.
  ArrayRef<int64_t> startDims;
  int64_t indexVectorDim;
};

} // namespace rp

#endif // RP_DIALECT_RP_INDEXING_H
