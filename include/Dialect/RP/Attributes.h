// The attributes of `rp` ops.

#ifndef RP_DIALECT_RP_ATTRIBUTES_H
#define RP_DIALECT_RP_ATTRIBUTES_H

#include "rp/Formats/Accumulator.h"
#include "rp/Support/LLVM.h"

#include "rp/Dialect/RP/RPDialect.h.inc"
#include "rp/Dialect/RP/RPEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "rp/Dialect/RP/RPAttributes.h.inc"

namespace rp {

/// Parses a string into a `FormatAttr` or a `TensorCoreAttr`. Any other
/// attribute, and a string that is neither, is returned unchanged.
Attribute parseIfString(Attribute attribute);

} // namespace rp

#endif // RP_DIALECT_RP_ATTRIBUTES_H
