// The type rules of gather and scatter.

#include "Check.h"
#include "rp/Dialect/RP/Indexing.h"

using namespace mlir;

namespace rp {
namespace {

LogicalResult checkIndexing(const Check &check, const Indexing &x) {
  int64_t rank = rankOf(x.operand), indexRank = rankOf(x.indices);
  RP_REQUIRE(
      check.dims("index vector dimensions", x.indexVectorDim, indexRank + 1));
  RP_REQUIRE(check.length("start dimensions", x.startDims.size(),
                          x.indexVectorDim == indexRank
                              ? 1
                              : shapeOf(x.indices)[x.indexVectorDim]));
  RP_REQUIRE(check.dims("start and batching dimensions",
                        joined(x.startDims, x.operandBatchDims), rank));
  RP_REQUIRE(check.dims("collapsed and batching dimensions",
                        joined(x.collapsedDims, x.operandBatchDims), rank));
  RP_REQUIRE(
      check.dims("index batching dimensions", x.indicesBatchDims, indexRank));
  if (llvm::is_contained(x.indicesBatchDims, x.indexVectorDim))
    return check.fail("batches along its index vector dimension");
  Dims operandBatch = pick(shapeOf(x.operand), x.operandBatchDims);
  Dims indexBatch = pick(shapeOf(x.indices), x.indicesBatchDims);
  if (operandBatch != indexBatch)
    return check.fail("pairs operand batches ", listed(operandBatch),
                      " with index batches ", listed(indexBatch));
  RP_REQUIRE(check.length("window dimensions", x.windowDims.size(),
                          std::ssize(x.operandWindowDims())));
  RP_REQUIRE(check.dims("window dimensions", x.windowDims, x.rank()));
  if (!llvm::is_sorted(x.windowDims))
    return check.fail("needs its window dimensions ", listed(x.windowDims),
                      " in order");
  return success();
}

/// The shape of the tensor that holds all windows: a gather's result or a
/// scatter's updates.
Dims sideBySide(const Indexing &x, ArrayRef<int64_t> window) {
  Dims shape(x.rank());
  for (auto [dim, size] : llvm::zip(x.windowDims, window))
    shape[dim] = size;
  for (auto [dim, from] : llvm::zip(x.windowNumberDims(), x.indexDims()))
    shape[dim] = shapeOf(x.indices)[from];
  return shape;
}

} // namespace

Indexing::Indexing(GatherDimensionsAttr dims, Value operand, Value indices)
    : operand(operand), indices(indices), windowDims(dims.getOffsetDims()),
      collapsedDims(dims.getCollapsedSliceDims()),
      operandBatchDims(dims.getOperandBatchingDims()),
      indicesBatchDims(dims.getStartIndicesBatchingDims()),
      startDims(dims.getStartIndexMap()),
      indexVectorDim(dims.getIndexVectorDim()) {}

Indexing::Indexing(ScatterDimensionsAttr dims, Value operand, Value indices)
    : operand(operand), indices(indices),
      windowDims(dims.getUpdateWindowDims()),
      collapsedDims(dims.getInsertedWindowDims()),
      operandBatchDims(dims.getInputBatchingDims()),
      indicesBatchDims(dims.getScatterIndicesBatchingDims()),
      startDims(dims.getScatterDimsToOperandDims()),
      indexVectorDim(dims.getIndexVectorDim()) {}

RP_INFER(GatherOp) {
  Indexing x(op.getDimensionNumbers(), op.getOperand(), op.getStartIndices());
  RP_REQUIRE(checkIndexing(check, x));
  ArrayRef<int64_t> sizes = op.getSliceSizes();
  RP_REQUIRE(check.length("slice sizes", sizes.size(), rankOf(x.operand)));
  Dims window = x.operandWindowDims();
  for (auto [dim, size, whole] : llvm::enumerate(sizes, shapeOf(x.operand))) {
    // Symbolic sizes are compared when the program runs.
    int64_t most = !llvm::is_contained(window, dim)
                       ? std::min<int64_t>(whole, 1)
                   : statedShape(op.getAttributes()) ? INT64_MAX
                                                     : whole;
    if (size < 0 || size > most)
      return check.fail("has the slice size ", size, " in dimension ", dim,
                        ", which allows at most ", most);
  }
  return infers(results, sideBySide(x, pick(sizes, window)),
                elementOf(x.operand));
}

int64_t ScatterOp::countRuns(unsigned) { return countOf(getUpdates().front()); }

RP_INFER(ScatterOp) {
  RP_REQUIRE(check.length("operands", op.getOperands().size(),
                          2 * std::ssize(op.getInputs()) + 1));
  RP_REQUIRE(check.sameShapes(op.getInputs()));
  RP_REQUIRE(check.sameShapes(op.getUpdates()));
  Indexing x(op.getScatterDimensionNumbers(), op.getInputs().front(),
             op.getScatterIndices());
  RP_REQUIRE(checkIndexing(check, x));
  ArrayRef<int64_t> updates = shapeOf(op.getUpdates().front());
  RP_REQUIRE(check.length("update dimensions", updates.size(), x.rank()));
  Dims window = pick(updates, x.windowDims);
  for (auto [size, whole] :
       llvm::zip(window, pick(shapeOf(x.operand), x.operandWindowDims())))
    if (size > whole)
      return check.fail("has a window of size ", size,
                        " in a dimension of size ", whole);

  SmallVector<Type> scalars;
  for (auto [input, update] : llvm::zip(op.getInputs(), op.getUpdates())) {
    RP_REQUIRE(check.type("updates", update.getType(),
                          typeOf(input).clone(sideBySide(x, window))));
    scalars.push_back(scalarOf(elementOf(input)));
    results.push_back(input.getType());
  }
  return check.signature(op.getBody(),
                         llvm::to_vector(llvm::concat<Type>(scalars, scalars)),
                         scalars);
}

} // namespace rp
