// The dimension numbers that a gather and a scatter share.

#ifndef RP_DIALECT_RP_INDEXING_H
#define RP_DIALECT_RP_INDEXING_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// The structure that gather and scatter share. A tensor of indices gives the
/// starts of windows into an operand. A third tensor holds all the windows: it
/// is a gather's result, or a scatter's updates.
struct Indexing {
  Indexing(GatherDimensionsAttr dims, Value operand, Value indices);
  Indexing(ScatterDimensionsAttr dims, Value operand, Value indices);

  /// The operand's dimensions that `windowDims` run along.
  Dims operandWindowDims() const {
    return otherDims(rankOf(operand), collapsedDims, operandBatchDims);
  }
  /// The dimensions of the indices that enumerate the windows.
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
  /// The operand dimension for each component of a start index.
  ArrayRef<int64_t> startDims;
  int64_t indexVectorDim;
};

} // namespace rp

#endif // RP_DIALECT_RP_INDEXING_H
