#include "Syntax.h"

#define GET_OP_CLASSES
#include "Dialect/RP/RPOps.cpp.inc"
