#ifndef RP_CONVERSION_PASSES_H
#define RP_CONVERSION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rp {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Conversion/Passes.h.inc"

/// Generated code makes a check by calling `rp_check` with three i64: the
/// check's number and the addresses of its two operands. The module's
/// `rp.checks` lists, for each number, the target's name, the operands' type
/// and the location.
constexpr llvm::StringLiteral checkFunctionName = "rp_check";
constexpr llvm::StringLiteral checksAttrName = "rp.checks";

/// Marks a task function whose calls are dealt to threads as these fall free.
constexpr llvm::StringLiteral dealtAttrName = "rp.dealt";

} // namespace rp

#endif // RP_CONVERSION_PASSES_H
