// --rp-drop-origins: removes the attributes that name layers and choose sites.

#include "rp/Dialect/RP/Marks.h"
#include "rp/Dialect/RP/RPOps.h"
#include "rp/Transforms/Passes.h"

namespace rp {

#define GEN_PASS_DEF_DROPORIGINSPASS
#include "rp/Transforms/Passes.h.inc"

namespace {

struct DropOriginsPass : impl::DropOriginsPassBase<DropOriginsPass> {
  void runOnOperation() override { dropOrigins(getOperation()); }
};

} // namespace
} // namespace rp
