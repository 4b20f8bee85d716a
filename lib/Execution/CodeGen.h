// Compiles `rp` to machine code, on all cores.

#ifndef RP_LIB_EXECUTION_CODEGEN_H
#define RP_LIB_EXECUTION_CODEGEN_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Conversion/Target.h"
#include "rp/Pipelines/Pipelines.h"
#include "rp/Runtime/Distributed/World.h"
#include "llvm/Support/MemoryBuffer.h"

namespace rp {

/// The entry function is renamed to this, since the user's name could clash
/// with a library's symbol.
constexpr llvm::StringLiteral entryName = "rp_entry";
/// `void rp_call(void **buffers)` calls the entry function.
constexpr llvm::StringLiteral callerName = "rp_call";

using Objects = std::vector<std::unique_ptr<llvm::MemoryBuffer>>;
/// The names and addresses of what generated code may refer to.
using Symbols = llvm::SmallVector<std::pair<std::string, const void *>>;

struct Kernels {
  /// The entry's type on tensors.
  mlir::FunctionType type;
  int64_t arenaBytes;
};

/// Lowers `entry` to kernels and a function `entryName`, whose last argument is
/// the arena. If `chip` is not 0, the kernels are for a GPU of that compute
/// capability.
mlir::FailureOr<Kernels> lowerToKernels(mlir::ModuleOp module,
                                        llvm::StringRef entry,
                                        const PipelineOptions &options,
                                        unsigned chip = 0);

/// Runs the LLVM passes in `pipeline` and the backend on `module`, and returns
/// the object file or PTX. The result is cached in the folder `cache`, if
/// given.
std::unique_ptr<llvm::MemoryBuffer>
compileOrRecall(llvm::Module &module, llvm::TargetMachine &machine,
                llvm::StringRef pipeline, llvm::StringRef cache,
                mlir::Location loc);

/// Compiles a module of kernels, consuming its functions. With `exportedName`,
/// the result is one object file whose only public symbol is the entry, under
/// that name. Otherwise the result is up to one object per core, and defines
/// `callerName`. The ranks of `builders` all call this, and share the work.
mlir::FailureOr<Objects> generateCode(mlir::ModuleOp module,
                                      const Target &target,
                                      const PipelineOptions &options,
                                      llvm::StringRef exportedName = {},
                                      World &builders = World::alone());

} // namespace rp

#endif // RP_LIB_EXECUTION_CODEGEN_H
