// Compiles a function to an object file and a C header.

#ifndef RP_EXECUTION_AHEADOFTIME_H
#define RP_EXECUTION_AHEADOFTIME_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Pipelines/Pipelines.h"

namespace rp {

/// An object file with one public function, and the C header that declares it.
/// It needs LLVM's OpenMP runtime and SLEEF, and nothing of MLIR.
struct CompiledObject {
  std::string object, header;
};

/// Compiles `entry` as the C function `name`. Consumes the module's ops.
mlir::FailureOr<CompiledObject> compileToObject(mlir::ModuleOp module,
                                                llvm::StringRef entry,
                                                llvm::StringRef name,
                                                const PipelineOptions &options);

} // namespace rp

#endif // RP_EXECUTION_AHEADOFTIME_H
