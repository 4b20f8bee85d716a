#ifndef RP_LIB_IMPORT_COMMON_H
#define RP_LIB_IMPORT_COMMON_H

#include "Dialect/RP/RPOps.h"
#include "Import/Import.h"

// What the readers and the writer share.
namespace rp {

/// Limits that lie far above what real models need. They keep recursion within
/// the stack, and sizes in bytes within 64 bits.
constexpr int64_t maxNesting = 128, maxRank = 32,
                  maxElements = int64_t{1} << 40;

Location locationAt(llvm::SourceMgr &source, MLIRContext *context,
                    const char *position);

/// The program's text without a byte-order mark, or an error for what is not
/// program text at all or is nested too deeply.
FailureOr<StringRef> programText(llvm::SourceMgr &source, MLIRContext *context);

/// Refuses a shape that is dynamic or past the limits.
LogicalResult checkShape(Location loc, ArrayRef<int64_t> shape);

/// Gives the tags of an imported dot or convolution the model's meaning.
void applyPrecisionModel(Operation *op, PrecisionModel model);

/// The name of StableHLO's or CHLO's op for an `rp` op of this mnemonic, or an
/// empty string if there is none.
std::string foreignName(StringRef mnemonic);

/// Whether a custom call only says where or how its operand is stored.
bool isPlacementAnnotation(StringRef target);

/// Loads `rp`, `func`, and thin dialects that parse StableHLO's text as `rp`.
void loadImportDialects(MLIRContext *context);

/// Marks the ops that the thin dialects parsed.
constexpr StringLiteral importedAttrName = "rp.imported";

/// The `rp` op that stands for a StableHLO or CHLO op.
std::optional<RegisteredOperationName> nativeName(OperationName foreign);

} // namespace rp

#endif // RP_LIB_IMPORT_COMMON_H
