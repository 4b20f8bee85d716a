// The checks that the ops' type rules share.

#include "Check.h"

#include "llvm/Support/InterleavedRange.h"

#include "rp/Dialect/RP/Sizes.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace rp {

/// Sizes, strides and padding stay below this, so that sums of them do not
/// wrap.
constexpr int64_t maxExtent = int64_t{1} << 48;

DenseI64ArrayAttr statedShape(DictionaryAttr attributes) {
  return attributes ? attributes.getAs<DenseI64ArrayAttr>(shapeAttrName)
                    : nullptr;
}

std::string listed(ArrayRef<int64_t> values) {
  return llvm::interleaved_array(values).str();
}

/// `inferReturnTypes` is safe only after the op's other traits have been
/// verified, so the shapes are adopted in the course of that.
thread_local Operation *adoptsShapes = nullptr;

LogicalResult adoptInferredShapes(Operation *op) {
  for (Value result : op->getResults())
    if (auto type = dyn_cast<RankedTensorType>(result.getType()))
      result.setType(type.clone(Dims(type.getRank(), 1)));
  llvm::SaveAndRestore adopting(adoptsShapes, op);
  return op->getName().verifyInvariants(op);
}

LogicalResult verifyInferred(Operation *op) {
  auto interface = cast<InferTypeOpInterface>(op);
  SmallVector<Type> inferred;
  RP_REQUIRE(interface.inferReturnTypes(
      op->getContext(), op->getLoc(), op->getOperands(),
      op->getRawDictionaryAttrs(), op->getPropertiesStorage(), op->getRegions(),
      inferred));
  if (op == adoptsShapes)
    for (auto [result, type] : llvm::zip(op->getResults(), inferred))
      result.setType(typeOf(result).clone(cast<ShapedType>(type).getShape()));
  if (!interface.isCompatibleReturnTypes(inferred, op->getResultTypes()))
    return op->emitOpError("has the result type ")
           << op->getResultTypes() << ", but its operands give " << inferred;
  return success();
}

LogicalResult Check::dims(StringRef what, ArrayRef<int64_t> dims,
                          int64_t rank) const {
  for (auto [position, dim] : llvm::enumerate(dims)) {
    if (dim < 0 || dim >= rank)
      return fail("has ", dim, " among its ", what, ", but the rank is ", rank);
    if (llvm::is_contained(dims.take_front(position), dim))
      return fail("has ", dim, " twice among its ", what);
  }
  return success();
}

LogicalResult Check::length(StringRef what, size_t found,
                            int64_t wanted) const {
  if (static_cast<int64_t>(found) != wanted)
    return fail("has ", found, " ", what, ", but needs ", wanted);
  return success();
}

LogicalResult Check::atLeast(StringRef what, ArrayRef<int64_t> values,
                             int64_t least) const {
  for (int64_t value : values)
    if (value < std::max(least, -maxExtent) || value > maxExtent)
      return fail("has ", value, " among its ", what, ", which must be from ",
                  std::max(least, -maxExtent), " to ", maxExtent);
  return success();
}

LogicalResult Check::type(StringRef what, Type found, Type wanted) const {
  if (found != wanted && (!isa<RankedTensorType>(found) ||
                          cast<RankedTensorType>(found).getEncoding() ||
                          !areCompatible(found, wanted)))
    return fail("has ", what, " of type ", found, ", but needs ", wanted);
  return success();
}

LogicalResult Check::sameShapes(ValueRange inputs) const {
  if (inputs.empty())
    return fail("needs at least one input");
  for (Value input : inputs)
    if (shapeOf(input) != shapeOf(inputs.front()))
      return fail("has operands of the different shapes ",
                  listed(shapeOf(inputs.front())), " and ",
                  listed(shapeOf(input)));
  return success();
}

LogicalResult Check::takes(Region &region, TypeRange arguments) const {
  if (region.empty() || region.front().empty() ||
      !isa<ReturnOp>(region.front().back()))
    return fail("has a region that does not end in 'rp.return'");
  if (!llvm::equal(region.getArgumentTypes(), arguments))
    return fail("has a region that takes (",
                TypeRange(region.getArgumentTypes()), "), but it must take (",
                arguments, ")");
  return success();
}

LogicalResult Check::signature(Region &region, TypeRange arguments,
                               TypeRange returned) const {
  RP_REQUIRE(takes(region, arguments));
  TypeRange found = returnedBy(region).getTypes();
  if (!llvm::equal(found, returned))
    return fail("has a region that returns (", found, "), but it must return (",
                returned, ")");
  return success();
}

LogicalResult Check::window(const WindowAttributes &window,
                            ArrayRef<int64_t> input) const {
  int64_t rank = std::ssize(input);
  RP_REQUIRE(length("window dimensions", window.sizes.size(), rank));
  for (auto [what, values] : {std::pair{"window strides", window.strides},
                              {"base dilations", window.baseDilations},
                              {"window dilations", window.windowDilations}}) {
    if (!values)
      continue;
    RP_REQUIRE(length(what, values->size(), rank));
    RP_REQUIRE(atLeast(what, *values, 1));
  }
  if (window.reversal)
    RP_REQUIRE(length("window reversals", window.reversal->size(), rank));
  if (window.padding)
    RP_REQUIRE(length("padding amounts", window.padding->size(), 2 * rank));
  for (auto [dim, size] : llvm::zip(window.get(), input)) {
    RP_REQUIRE(atLeast("padding amounts", {dim.low, dim.high}, INT64_MIN));
    if (size > maxExtent / dim.baseDilation ||
        dim.size > maxExtent / dim.windowDilation)
      return fail("dilates a dimension to more than ", maxExtent, " elements");
  }
  return success();
}

Window Check::WindowAttributes::get() const {
  Window window(sizes.size());
  for (auto [i, dim] : llvm::enumerate(window)) {
    dim.size = sizes[i];
    dim.stride = strides ? (*strides)[i] : 1;
    dim.baseDilation = baseDilations ? (*baseDilations)[i] : 1;
    dim.windowDilation = windowDilations ? (*windowDilations)[i] : 1;
    dim.reversed = reversal && (*reversal)[i];
    if (padding) {
      auto amounts =
          padding->value_begin<int64_t>() + 2 * static_cast<int64_t>(i);
      dim.low = *amounts;
      dim.high = *(amounts + 1);
    }
  }
  return window;
}

int64_t WindowDim::count(int64_t input) const {
  if (ShapedType::isDynamic(input) || ShapedType::isDynamic(size))
    return ShapedType::kDynamic;
  auto dilated = [](int64_t elements, int64_t dilation) {
    return elements == 0 ? 0 : (elements - 1) * dilation + 1;
  };
  int64_t padded = low + dilated(input, baseDilation) + high;
  int64_t span = dilated(size, windowDilation);
  return padded <= 0 || span > padded ? 0 : (padded - span) / stride + 1;
}

} // namespace rp
