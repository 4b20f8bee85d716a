// A context in which StableHLO's names are rp's stand-ins, beside a host's own.

#ifndef RP_LIB_IMPORT_STABLEHLO_STUBCONTEXT_H
#define RP_LIB_IMPORT_STABLEHLO_STUBCONTEXT_H

#include "../Common/Common.h"

namespace rp {

/// It has the other dialects that are registered with `host`, which gets its
/// diagnostics.
class StubContext : public MLIRContext {
public:
  explicit StubContext(MLIRContext *host);
};

/// The same module in another context; null if `module` is, or after an error.
OwningOpRef<ModuleOp> copyInto(MLIRContext *context, ModuleOp module);

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_STUBCONTEXT_H
