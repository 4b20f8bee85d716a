// Registers the ops, attributes and interfaces of `rp`.

#include "Syntax.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "rp/Dialect/RP/RPDialect.cpp.inc"
#include "rp/Dialect/RP/RPEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "rp/Dialect/RP/RPAttributes.cpp.inc"

namespace rp {
namespace {

struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

} // namespace

FormatAttr FormatAttr::get(MLIRContext *context, const Format &format) {
  return Base::get(context, format.str(), format);
}

void RPDialect::initialize() {
  getContext()->loadDialect<math::MathDialect>();
  addOperations<
#define GET_OP_LIST
#include "rp/Dialect/RP/RPOps.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "rp/Dialect/RP/RPAttributes.cpp.inc"
      >();
  addInterfaces<Inliner>();
}

Operation *RPDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                          Type type, Location loc) {
  if (!isa<TensorType>(type))
    return arith::ConstantOp::materialize(builder, value, type, loc);
  auto elements = dyn_cast<ElementsAttr>(value);
  if (!elements || elements.getType() != type)
    return nullptr;
  return ConstantOp::create(builder, loc, elements);
}

} // namespace rp
