#include "Dialect/LRP/LRPOps.h"

#define GET_OP_CLASSES
#include "Dialect/LRP/LRPOps.cpp.inc"
