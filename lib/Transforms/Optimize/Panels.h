// Stores a dot's right operand as the packed kernel would pack it. A panel
// holds all the terms of a few columns, one step of the depth after another.

#ifndef RP_LIB_TRANSFORMS_OPTIMIZE_PANELS_H
#define RP_LIB_TRANSFORMS_OPTIMIZE_PANELS_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Makes the dot read a copy of its right operand in panels of this many
/// columns, if its kernel can then skip packing that operand.
void layOutInPanels(DotGeneralOp dot, int64_t columns);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_OPTIMIZE_PANELS_H
