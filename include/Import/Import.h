// Imports StableHLO and HLO programs, and exports StableHLO.

#ifndef RP_IMPORT_IMPORT_H
#define RP_IMPORT_IMPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace rp {

/// The device that determines what an imported precision tag means.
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

/// Loads stubs for the dialects `stablehlo`, `chlo`, `mhlo`, `sdy` and `check`,
/// after which `context` can never load the real ones. This saves a copy in
/// each import and export: without the stubs, rp leaves the context unchanged
/// and works in a private one.
void loadStubDialects(mlir::MLIRContext *context);

/// Marks an `rp` op that still has StableHLO's meaning, because no precision
/// model has been applied to it. The dots in a PyTorch export have this mark.
/// Importing the program removes it.
constexpr llvm::StringLiteral importedAttrName = "rp.imported";

/// Says what the dynamic dimensions of a program's arguments become.
struct EntryShapes {
  llvm::StringRef name = "main";
  /// Takes the entry function's body, and gives the shapes of its first
  /// arguments. Any other dynamic dimension becomes a symbolic size.
  llvm::function_ref<mlir::FailureOr<
      llvm::SmallVector<llvm::SmallVector<int64_t>>>(mlir::Region &)>
      find = nullptr;
};

/// Reads the main buffer of `source` as StableHLO or `rp` text, or both mixed,
/// or as `rp` bytecode. `model` applies to StableHLO ops, and to the `rp` ops
/// that an earlier import made from them. It does not affect other `rp` ops.
mlir::OwningOpRef<mlir::ModuleOp>
importStableHLO(llvm::SourceMgr &source, mlir::MLIRContext *context,
                PrecisionModel model, const EntryShapes &entry = {});

/// Reads the main buffer of `source` as XLA's HLO text. Tuples are flattened,
/// and the entry computation becomes `@main`.
mlir::OwningOpRef<mlir::ModuleOp> importHLO(llvm::SourceMgr &source,
                                            mlir::MLIRContext *context,
                                            PrecisionModel model);

/// Reads HLO or StableHLO, whichever the text is.
mlir::OwningOpRef<mlir::ModuleOp> importProgram(llvm::SourceMgr &source,
                                                mlir::MLIRContext *context,
                                                PrecisionModel model,
                                                const EntryShapes &entry = {});

/// The same for text in memory. Diagnostics show `name` as the file name.
mlir::OwningOpRef<mlir::ModuleOp> importProgram(llvm::StringRef text,
                                                llvm::StringRef name,
                                                mlir::MLIRContext *context,
                                                PrecisionModel model,
                                                const EntryShapes &entry = {});

/// Whether `program` is MLIR bytecode that does not contain StableHLO.
bool isOwnBytecode(llvm::StringRef program);

/// The text of the main buffer, without a byte-order mark. Reports an error if
/// the buffer is not program text or is nested too deeply.
mlir::FailureOr<llvm::StringRef> programText(llvm::SourceMgr &source,
                                             mlir::MLIRContext *context);

/// Prints `module` as StableHLO in generic form. It consumes the module's ops.
mlir::LogicalResult exportStableHLO(mlir::ModuleOp module,
                                    llvm::raw_ostream &os);

} // namespace rp

#endif // RP_IMPORT_IMPORT_H
