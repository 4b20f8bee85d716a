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

/// The `FormatAttr` or `TensorCoreAttr` that a string spells. Any other
/// attribute, and a string that spells neither, is returned unchanged.
Attribute parseIfString(Attribute attribute);

} // namespace rp

#endif // RP_DIALECT_RP_ATTRIBUTES_H
