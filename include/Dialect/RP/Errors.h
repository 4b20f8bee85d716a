#ifndef RP_DIALECT_RP_ERRORS_H
#define RP_DIALECT_RP_ERRORS_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/Error.h"

namespace rp {

/// Reports `error`, if there is one, as a diagnostic without a place.
inline mlir::LogicalResult report(mlir::MLIRContext *context,
                                  llvm::Error error) {
  return error ? emitError(mlir::UnknownLoc::get(context),
                           llvm::toString(std::move(error)))
               : mlir::success();
}

} // namespace rp

#endif // RP_DIALECT_RP_ERRORS_H
