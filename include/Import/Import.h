// Programs in and out: StableHLO and HLO.

#ifndef RP_IMPORT_IMPORT_H
#define RP_IMPORT_IMPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace rp {

/// The device whose meaning an imported precision tag takes.
enum class PrecisionModel {
  CPU,
  TPU,
  GPU,
#define RP_DEVICE(id, ...) id,
#include "rp/Formats/Devices.def"
};
constexpr llvm::StringLiteral precisionModelNames[] = {
    "cpu",
    "tpu",
    "gpu",
#define RP_DEVICE(id, name, ...) name,
#include "rp/Formats/Devices.def"
};

/// Gives `context` stand-ins for the dialects `stablehlo`, `chlo`, `mhlo` and
/// `sdy`, so that it can never have the real ones. It spares each import and
/// export a copy: any other context is left as it is, and the work is done in
/// one of rp's own.
void loadStubDialects(mlir::MLIRContext *context);

/// Reads the main buffer of `source` as StableHLO or `rp` text, or both mixed,
/// or as `rp` bytecode. The model applies to StableHLO's ops, and to those that
/// an earlier import made of them. Other `rp` ops mean what they say.
mlir::OwningOpRef<mlir::ModuleOp> importStableHLO(llvm::SourceMgr &source,
                                                  mlir::MLIRContext *context,
                                                  PrecisionModel model);

/// Reads the main buffer of `source` as XLA's HLO text. Tuples are flattened,
/// and the entry computation becomes `@main`.
mlir::OwningOpRef<mlir::ModuleOp> importHLO(llvm::SourceMgr &source,
                                            mlir::MLIRContext *context,
                                            PrecisionModel model);

/// Reads HLO or StableHLO, whichever the text is.
mlir::OwningOpRef<mlir::ModuleOp> importProgram(llvm::SourceMgr &source,
                                                mlir::MLIRContext *context,
                                                PrecisionModel model);

/// The same for text in memory, for which `name` stands in diagnostics.
mlir::OwningOpRef<mlir::ModuleOp> importProgram(llvm::StringRef text,
                                                llvm::StringRef name,
                                                mlir::MLIRContext *context,
                                                PrecisionModel model);

/// Whether this is MLIR's bytecode, and not that of StableHLO.
bool isOwnBytecode(llvm::StringRef program);

/// The text of the main buffer without a byte-order mark, or an error for what
/// is not program text at all or is nested too deeply.
mlir::FailureOr<llvm::StringRef> programText(llvm::SourceMgr &source,
                                             mlir::MLIRContext *context);

/// Prints `module` as StableHLO in generic form. It consumes the module's ops.
mlir::LogicalResult exportStableHLO(mlir::ModuleOp module,
                                    llvm::raw_ostream &os);

} // namespace rp

#endif // RP_IMPORT_IMPORT_H
