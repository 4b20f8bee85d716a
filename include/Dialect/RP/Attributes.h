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

/// Parses a string into a `FormatAttr`. Any other attribute, and a string that
/// is no format, is returned unchanged.
Attribute parseIfString(Attribute attribute);
/// The same for an `accumulate`, which may also be a tensor core. The `split`
/// of a format is only in the string.
Attribute parseAccumulate(Attribute attribute);

} // namespace rp

#endif // RP_DIALECT_RP_ATTRIBUTES_H
