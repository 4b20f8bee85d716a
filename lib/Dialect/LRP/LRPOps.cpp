// The ops of the `lrp` dialect.

#include "rp/Dialect/LRP/LRPOps.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "rp/Dialect/LRP/LRPOps.cpp.inc"
