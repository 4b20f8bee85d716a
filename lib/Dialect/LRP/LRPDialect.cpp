#include "Dialect/LRP/LRPOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include "Dialect/LRP/LRPDialect.cpp.inc"
#include "Dialect/LRP/LRPInterfaces.cpp.inc"

void rp::lrp::LRPDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "Dialect/LRP/LRPOps.cpp.inc"
      >();
}
