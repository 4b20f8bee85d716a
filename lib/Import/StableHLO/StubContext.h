// A private context in which the StableHLO dialects are rp's stubs.

#ifndef RP_LIB_IMPORT_STABLEHLO_STUBCONTEXT_H
#define RP_LIB_IMPORT_STABLEHLO_STUBCONTEXT_H

#include "../Common/Common.h"

namespace rp {

/// This context has the other dialects that are registered with `host`, and
/// forwards its diagnostics to `host`.
class StubContext : public MLIRContext {
public:
  explicit StubContext(MLIRContext *host);
};

/// Copies the module into another context. Returns null if `module` is null, or
/// after an error.
OwningOpRef<ModuleOp> copyInto(MLIRContext *context, ModuleOp module);

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_STUBCONTEXT_H
