// Turns a function's twins into calls of kernels.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_FUNCTIONLOWERING_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_FUNCTIONLOWERING_H

#include "KernelCache.h"

namespace rp {

/// The entries of the module's tables of calls to the host.
struct HostCalls {
  SmallVector<Attribute> checks, collectives;
};

/// Replaces the function's `lrp` ops by calls of kernels. If it has no other
/// work and `isCalled` is false, its arguments become flat storage too, and
/// kernels' workspaces go in its arena.
LogicalResult lowerFunction(func::FuncOp function, bool isCalled,
                            Lowering &lowering, KernelCache &kernels,
                            HostCalls &hostCalls);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_FUNCTIONLOWERING_H
