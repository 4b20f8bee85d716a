// The ops of the `lrp` dialect.

#include "rp/Dialect/LRP/LRPOps.h"

#include "rp/Dialect/RP/Sizes.h"

using namespace mlir;

LogicalResult rp::lrp::OffsetOp::verify() {
  AffineMap map = getBytes();
  if (map.getNumDims() != 0 || map.getNumResults() != 1 ||
      map.getNumSymbols() > Sizes(*this).list().size())
    return emitOpError("needs one expression of the module's symbolic sizes");
  return success();
}

#define GET_OP_CLASSES
#include "rp/Dialect/LRP/LRPOps.cpp.inc"
