// Stores a dot's right operand as the packed kernel would pack it.

#include "Panels.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Dialect/RP/ContractionPlan.h"

using namespace mlir;

namespace rp {

//   dot(a, b: [K, N]) -> [M, N]
// becomes
//   reshape(dot(a, panels: [N / C, K, C]) -> [M, N / C, C]) -> [M, N]
void layOutInPanels(DotGeneralOp dot, int64_t columns) {
  if (!suitsPanels(dot, columns))
    return;
  ContractionPlan plan = ContractionPlan::of(dot);
  MatrixSizes size = MatrixSizes::of(dot);
  int64_t count = size.columns / columns;
  // Both permutations are their own inverses.
  Dims order = summedDimsOf(dot, 1)[0] == 0 ? Dims{1, 0, 2} : Dims{0, 2, 1};
  TensorBuilder b(dot);
  Value split =
      b.reshape(dot.getRhs(), pick({count, size.depth, columns}, order));
  dot.getRhsMutable().set(b.make<CopyOp>(b.make<TransposeOp>(split, order)));
  dot.setDotDimensionNumbersAttr(DotDimensionsAttr::get(
      b.getContext(), {}, {}, summedDimsOf(dot, 0), {1}));
  plan.method = ContractionMethod::panels;
  plan.writeTo(dot);

  Value result = dot.getResult();
  ArrayRef<int64_t> shape = shapeOf(result);
  result.setType(
      typeOf(result).clone(joined(shape.drop_back(), {count, columns})));
  b.setInsertionPointAfter(dot);
  Value whole = b.reshape(result, shape);
  result.replaceAllUsesExcept(whole, whole.getDefiningOp());
}

} // namespace rp
