// The static form of each StableHLO op that takes a shape as an operand.

#include "DynamicShapes.h"

#include "../../Common/Common.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace rp {
namespace {

/// Builds the op that replaces a dynamic one. After an error, it builds none.
class StaticForm {
public:
  StaticForm(Operation *op, SizeValues &values)
      : b(op), op(op), values(values), attributes(attributesOf(op)) {}

  FailureOr<Operation *> of(StringRef name) {
    size_t count = op->getNumOperands();
    if (name == "get_dimension_size" && count == 1)
      return dimensionSize();
    if (name == "dynamic_broadcast_in_dim" && count == 2) {
      rename("dims", "broadcast_dimensions");
      attributes.erase("known_expanding_dimensions");
      attributes.erase("known_nonexpanding_dimensions");
      return shaped<BroadcastInDimOp>(1);
    }
    if (name == "dynamic_reshape" && count == 2)
      return shaped<ReshapeOp>(1);
    if (name == "dynamic_iota" && count == 1) {
      rename("dim", "iota_dimension");
      return shaped<IotaOp>(0);
    }
    if (name == "dynamic_gather" && count == 3)
      return build<GatherOp>(2, {"slice_sizes"});
    if (name == "dynamic_pad" && count == 5)
      return build<PadOp>(
          2, {"edge_padding_low", "edge_padding_high", "interior_padding"});
    if (name == "dynamic_conv" && count == 3)
      return build<ConvolutionOp>(2, {"padding"});
    if (name == "real_dynamic_slice" && count == 4)
      return slice();
    if (name == "dynamic_reduce_window" && count >= 7)
      return reduceWindow();
    return LogicalResult(op->emitOpError("is not supported; ")
                         << adviceOnDynamicShapes());
  }

  /// A call of a library has an operand for the shape of each result.
  FailureOr<Operation *> withoutShapeOperands() {
    size_t count = op->getNumResults();
    auto places = dyn_cast<DenseIntElementsAttr>(
        op->removeAttr("indices_of_shape_operands"));
    if (!places || places.size() != static_cast<int64_t>(count) ||
        op->getNumOperands() < count)
      return LogicalResult(op->emitOpError("needs a shape for each result"));
    size_t first = op->getNumOperands() - count;
    for (auto [number, result] : llvm::enumerate(op->getResults()))
      if (failed(setShape(result, op->getOperand(first + number))))
        return failure();
    op->eraseOperands(first, count);
    return op;
  }

private:
  void rename(StringRef old, StringRef name) {
    if (Attribute value = attributes.erase(old))
      attributes.set(name, value);
  }

  FailureOr<Dims> numbersIn(Value list) {
    const SizeList *known = values.find(list);
    if (!known)
      return LogicalResult(
          op->emitOpError("has a size that does not follow from the shapes of "
                          "the program's arguments; ")
          << adviceOnDynamicShapes());
    Dims numbers;
    for (const Extent &each : *known)
      numbers.push_back(values.numberOf(each));
    return numbers;
  }

  LogicalResult setShape(Value result, Value list) {
    FailureOr<Dims> shape = numbersIn(list);
    if (failed(shape))
      return failure();
    if (llvm::any_of(*shape, [](int64_t size) { return size < 0; }) ||
        !isa<RankedTensorType>(result.getType()))
      return op->emitOpError("needs a tensor result with no negative size");
    result.setType(typeOf(result).clone(*shape));
    return checkShape(op->getLoc(), *shape);
  }

  template <typename Op>
  FailureOr<Operation *> create(ValueRange operands) {
    OperationState state(op->getLoc(), Op::getOperationName(), operands,
                         op->getResultTypes());
    if (std::is_same_v<Op, ReduceWindowOp>)
      state.addRegion();
    Operation *made = b.OpBuilder::create(state);
    for (NamedAttribute attribute : attributes)
      made->setAttr(attribute.getName(), attribute.getValue());
    made->setAttr(importedAttrName, b.getUnitAttr());
    op->replaceAllUsesWith(made);
    op->erase();
    return made;
  }

  /// The operands from `first` on become the attributes with these names.
  template <typename Op>
  FailureOr<Operation *> build(size_t first, ArrayRef<StringRef> names) {
    for (auto [name, list] :
         llvm::zip(names, op->getOperands().drop_front(first))) {
      FailureOr<Dims> numbers = numbersIn(list);
      if (failed(numbers))
        return failure();
      attributes.set(
          name, name == "padding"
                    ? DenseElementsAttr::get(typeOf(list).clone(b.getI64Type()),
                                             ArrayRef(*numbers))
                    : Attribute(b.getDenseI64ArrayAttr(*numbers)));
    }
    return create<Op>(op->getOperands().take_front(first));
  }

  /// The operand after the first `count` is the result's shape.
  template <typename Op>
  FailureOr<Operation *> shaped(size_t count) {
    if (op->getNumResults() != 1)
      return LogicalResult(op->emitOpError("needs one result"));
    if (failed(setShape(op->getResult(0), op->getOperand(count))))
      return failure();
    return build<Op>(count, {});
  }

  FailureOr<Operation *> dimensionSize() {
    rename("dim", "dimension");
    auto dim = dyn_cast_if_present<IntegerAttr>(attributes.get("dimension"));
    auto type = dyn_cast<RankedTensorType>(op->getOperand(0).getType());
    if (!dim || !type || op->getNumResults() != 1 ||
        dim.getValue().getLimitedValue() >= type.getShape().size())
      return LogicalResult(
          op->emitOpError("needs a tensor, and one of its dimensions"));
    int64_t number = type.getShape()[dim.getValue().getZExtValue()];
    Value size = buildSize(b, number);
    values.set(size, {values.valueOf(number)});
    attributes.clear();
    return create<ConvertOp>(size);
  }

  /// If the start depends on data, JAX adds the slice's shape to it.
  FailureOr<Operation *> slice() {
    Value starts = op->getOperand(1);
    auto limits = op->getOperand(2).getDefiningOp<AddOp>();
    const SizeList *strides = values.find(op->getOperand(3));
    if (values.find(starts) || !limits || limits->getNumOperands() != 2 ||
        limits->getOperand(0) != starts || !strides ||
        *strides != SizeList(strides->size(), 1) ||
        starts.getType() != op->getOperand(3).getType() || rankOf(starts) != 1)
      return build<SliceOp>(1, {"start_indices", "limit_indices", "strides"});
    FailureOr<Dims> shape = numbersIn(limits->getOperand(1));
    if (failed(shape))
      return failure();
    attributes.set("slice_sizes", b.getDenseI64ArrayAttr(*shape));
    SmallVector<Value> operands{op->getOperand(0)};
    for (int64_t dim = 0; dim < countOf(starts); ++dim)
      operands.push_back(b.reshape(b.slice(starts, 0, dim, dim + 1), {}));
    return create<DynamicSliceOp>(operands);
  }

  FailureOr<Operation *> reduceWindow() {
    func::FuncOp combiner =
        soleComputation(op, attributes.get("called_computations"));
    if (!combiner || !combiner.getBody().hasOneBlock() ||
        !combiner.front().mightHaveTerminator())
      return LogicalResult(op->emitOpError("needs a function that combines"));
    attributes.clear();
    FailureOr<Operation *> made = build<ReduceWindowOp>(
        op->getNumOperands() - 5,
        {"window_dimensions", "window_strides", "base_dilations",
         "window_dilations", "padding"});
    if (failed(made))
      return failure();
    IRMapping mapping;
    combiner.getBody().cloneInto(&(*made)->getRegion(0), mapping);
    Operation *end = &(*made)->getRegion(0).front().back();
    b.setInsertionPoint(end);
    ReturnOp::create(b, end->getOperands());
    end->erase();
    return made;
  }

  TensorBuilder b;
  Operation *op;
  SizeValues &values;
  NamedAttrList attributes;
};

} // namespace

bool isDynamicOp(StringRef name) {
  return name.consume_front("stablehlo.") &&
         llvm::is_contained<StringRef>(
             {"dynamic_broadcast_in_dim", "dynamic_conv", "dynamic_gather",
              "dynamic_iota", "dynamic_pad", "dynamic_reshape",
              "get_dimension_size", "real_dynamic_slice"},
             name);
}

FailureOr<Operation *> makeStatic(Operation *op, SizeValues &values) {
  if (isDynamicOp(op->getName().getStringRef()))
    return StaticForm(op, values).of(op->getName().stripDialect());
  auto call = dyn_cast<CustomCallOp>(op);
  StringRef target =
      call && call.getCallTargetNameAttr() ? call.getCallTargetName() : "";
  if (target.starts_with("stablehlo.dynamic_"))
    return StaticForm(op, values).of(target.split('.').second);
  if (call && op->hasAttr("indices_of_shape_operands"))
    return StaticForm(op, values).withoutShapeOperands();
  return op;
}

} // namespace rp
