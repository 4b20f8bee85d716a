// Registers the ops of `lrp`.

#include "rp/Dialect/LRP/LRPOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FoldInterfaces.h"

using namespace mlir;

#include "rp/Dialect/LRP/LRPDialect.cpp.inc"
#include "rp/Dialect/LRP/LRPInterfaces.cpp.inc"

namespace {

/// A twin's regions may not use outside values, so folding must keep their
/// constants inside.
struct ConstantPlacement : mlir::DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;
  bool shouldMaterializeInto(mlir::Region *region) const final {
    return isa<rp::lrp::TwinOp>(region->getParentOp());
  }
};

} // namespace

void rp::lrp::LRPDialect::initialize() {
  addInterfaces<ConstantPlacement>();
  addOperations<
#define GET_OP_LIST
#include "rp/Dialect/LRP/LRPOps.cpp.inc"
      >();
}
