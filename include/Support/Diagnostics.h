#ifndef RP_SUPPORT_DIAGNOSTICS_H
#define RP_SUPPORT_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"

namespace rp {

/// `file:line:column: message`, or the message alone if it has no place.
std::string describe(const mlir::Diagnostic &diagnostic);

} // namespace rp

#endif // RP_SUPPORT_DIAGNOSTICS_H
