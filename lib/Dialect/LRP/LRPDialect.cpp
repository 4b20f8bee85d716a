#include "Dialect/LRP/LRPOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FoldInterfaces.h"

#include "Dialect/LRP/LRPDialect.cpp.inc"
#include "Dialect/LRP/LRPInterfaces.cpp.inc"

namespace {

/// A twin's regions cannot see outside, so folding keeps their constants
/// within.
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
#include "Dialect/LRP/LRPOps.cpp.inc"
      >();
}
