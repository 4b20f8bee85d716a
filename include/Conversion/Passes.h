// The passes from one dialect to another.

#ifndef RP_CONVERSION_PASSES_H
#define RP_CONVERSION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rp {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "rp/Conversion/Passes.h.inc"

/// Lets upstream's One-Shot Bufferize turn `rp` ops into their twins.
void registerBufferizableOpInterfaceExternalModels(
    mlir::DialectRegistry &registry);

} // namespace rp

#endif // RP_CONVERSION_PASSES_H
