// The layers that quantization schemes spare, found by what they do.

#ifndef RP_LIB_SITES_HEADSANDROUTERS_H
#define RP_LIB_SITES_HEADSANDROUTERS_H

#include "Roles.h"

#include "llvm/ADT/MapVector.h"

namespace rp {

/// `mark::head` or `mark::router` for each such contraction, forward or
/// backward. docs/reference/sites.md says what counts as one.
llvm::MapVector<Operation *, StringRef> classifyLayers(ModuleOp module,
                                                       const Roles &roles);

} // namespace rp

#endif // RP_LIB_SITES_HEADSANDROUTERS_H
