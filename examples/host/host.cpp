// A compiler in C++17 that has a `stablehlo` dialect and a back end of its own.
// It has rp read a program and round it, and takes the result as linalg.

#include "Transforms/Passes.h"

#include "rp/Conversion/Passes.h"
#include "rp/Import/Import.h"
#include "rp/Transforms/Passes.h"

#include "mlir/IR/Dialect.h"

namespace host {

/// A real host has ops here.
struct StableHLODialect : mlir::Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StableHLODialect)

  static llvm::StringRef getDialectNamespace() { return "stablehlo"; }
  explicit StableHLODialect(mlir::MLIRContext *context)
      : Dialect(getDialectNamespace(), context, resolveTypeID()) {}
};

} // namespace host

int main(int argc, char **argv) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(argc > 1 ? argv[1] : "-");
  if (!file) {
    llvm::errs() << file.getError().message() << '\n';
    return 1;
  }
  mlir::MLIRContext context;
  context.loadDialect<host::StableHLODialect>();
  mlir::OwningOpRef<mlir::ModuleOp> module =
      rp::importProgram((*file)->getBuffer(), (*file)->getBufferIdentifier(),
                        &context, rp::PrecisionModel::CPU);

  mlir::PassManager passes(&context);
  passes.addPass(rp::createRoundPass({"f8E4M3FN", "contractions"}));
  passes.addPass(rp::createRPToLinalgPass());
  host::addCleanup(passes);
  if (!module || mlir::failed(passes.run(*module)))
    return 1;
  module->print(llvm::outs());
}
