// The ops of the `rp` dialect.

#include "Syntax.h"

using namespace mlir;

#include "rp/Dialect/RP/RPInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "rp/Dialect/RP/RPOps.cpp.inc"
