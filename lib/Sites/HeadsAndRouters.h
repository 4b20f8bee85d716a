// Uses dataflow to find heads and routers, which quantization usually skips.

#ifndef RP_LIB_SITES_HEADSANDROUTERS_H
#define RP_LIB_SITES_HEADSANDROUTERS_H

#include "Roles.h"

#include "llvm/ADT/MapVector.h"

namespace rp {

/// Maps each head or router contraction, forward or backward, to `mark::head`
/// or `mark::router`. docs/reference/sites.md defines both.
llvm::MapVector<Operation *, StringRef> classifyLayers(ModuleOp module,
                                                       const Roles &roles);

} // namespace rp

#endif // RP_LIB_SITES_HEADSANDROUTERS_H
