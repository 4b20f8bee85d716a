#ifndef RP_LIB_EXECUTION_CODEGEN_H
#define RP_LIB_EXECUTION_CODEGEN_H

#include "Conversion/Target.h"
#include "Pipelines/Pipelines.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

/// `void rp_call(void **buffers)` calls the entry function.
constexpr llvm::StringLiteral callerName = "rp_call";

using Objects = std::vector<std::unique_ptr<llvm::MemoryBuffer>>;

/// Compiles a module of kernels to object files, on all cores. It consumes the
/// module's functions.
mlir::FailureOr<Objects> generateCode(mlir::ModuleOp module,
                                      llvm::StringRef entry,
                                      const Target &target,
                                      const PipelineOptions &options);

} // namespace rp

#endif // RP_LIB_EXECUTION_CODEGEN_H
