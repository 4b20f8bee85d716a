// Evaluates one op on tensors, and emits upstream ops for it.

#ifndef RP_LIB_CONVERSION_RPTOLINALG_TENSOREVALUATOR_H
#define RP_LIB_CONVERSION_RPTOLINALG_TENSOREVALUATOR_H

#include "rp/Codegen/Evaluation/Evaluator.h"

namespace rp {

using Values = SmallVector<Value, 2>;

/// Sizes and coordinates are i64.
class TensorEvaluator : public Evaluator {
public:
  TensorEvaluator(Emitter &b, Operation *op) : Evaluator(b), op(op) {}

  /// Convert a scalar or a vector of any `rp` element type to an `Element`, and
  /// back.
  Element unpack(Value value);
  Value pack(const Element &element, Type type);

  Value asIndex(Num position);
  Nums sizesOf(Value tensor);
  Element extract(Value tensor, ArrayRef<Num> coordinates);
  /// `read` and `write` take a row-major position in a static shape.
  Element read(Value tensor, const Index &index);
  Value write(Value tensor, const Index &index, const Element &element);

  Value empty(Type tensor, ArrayRef<Num> sizes = {});
  Value constant(DenseElementsAttr values);

  /// A `linalg.generic` that makes tensors of one shape. `body` takes the
  /// coordinates, and the elements of `inputs` that `maps` give for those.
  using Body = function_ref<Elements(ArrayRef<Num>, ArrayRef<Element>)>;
  Values generate(TypeRange types, ArrayRef<Num> sizes, Body body,
                  ValueRange inputs = {}, ArrayRef<mlir::AffineMap> maps = {});
  /// The same for static shapes, by row-major position.
  Values generate(TypeRange types, function_ref<Elements(const Index &)> body);
  /// The op's results, as the evaluator's rules give them.
  Values evaluate();
  /// Applies the pointwise op to `operands`, whose shape may differ from the
  /// op's.
  Value map(ValueRange operands, Type result);
  /// Applies the pointwise op to these elements.
  Element compute(ArrayRef<Element> operands, const Index &position);

  Operation *op;

private:
  std::optional<Element> load(Value tensor, const Index &index) override;
  Element loadConstant(DenseElementsAttr values, const Index &index) override;
  Values indicesOf(Value tensor, const Index &index);
};

/// The row-major position of `coordinates`.
Num positionOf(Emitter &b, ArrayRef<Num> coordinates, ArrayRef<Num> sizes);

/// Replaces `op` with the code that `build` emits, and erases its dead ops.
void replaceWithEmitted(Operation *op,
                        function_ref<Values(TensorEvaluator &)> build);

/// Lowers a rounding of a scalar format, on any type that it takes.
void lowerRounding(RoundingOpInterface op);

// Lowerings of the ops that are not computed one result element at a time, or
// that may have dynamic sizes.

Values lowerContraction(TensorEvaluator &values);
Values lowerUpdate(TensorEvaluator &values, DynamicUpdateSliceOp op);
Values lowerScatter(TensorEvaluator &values, ScatterOp op);
Values lowerSelectAndScatter(TensorEvaluator &values, SelectAndScatterOp op);
Values lowerScan(TensorEvaluator &values, ReduceWindowOp op);
Values lowerSort(TensorEvaluator &values);

} // namespace rp

#endif // RP_LIB_CONVERSION_RPTOLINALG_TENSOREVALUATOR_H
