// Turns the twins in a module's functions into calls of kernels.

#ifndef RP_LIB_CONVERSION_KERNELS_FUNCTIONLOWERING_H
#define RP_LIB_CONVERSION_KERNELS_FUNCTIONLOWERING_H

#include "Backend.h"

namespace rp {

/// If a function holds only `lrp` ops and is not called, its arguments become
/// flat memrefs too, and its kernels' workspaces go in its arena.
LogicalResult lowerFunctions(ModuleOp module, Backend &backend);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_FUNCTIONLOWERING_H
