// Converts errors to diagnostics, and diagnostics to text.

#ifndef RP_SUPPORT_DIAGNOSTICS_H
#define RP_SUPPORT_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/Error.h"

namespace rp {

/// `file:line:column: message`, or only the message if there is no location.
std::string describe(const mlir::Diagnostic &diagnostic);

/// Reports `error`, if there is one, as a diagnostic with an unknown location.
inline mlir::LogicalResult report(mlir::MLIRContext *context,
                                  llvm::Error error) {
  return error ? emitError(mlir::UnknownLoc::get(context),
                           llvm::toString(std::move(error)))
               : mlir::success();
}

} // namespace rp

#endif // RP_SUPPORT_DIAGNOSTICS_H
