// What the readers and the writer share.

#ifndef RP_LIB_IMPORT_COMMON_COMMON_H
#define RP_LIB_IMPORT_COMMON_COMMON_H

#include "rp/Dialect/RP/RPOps.h"
#include "rp/Import/Import.h"
#include "rp/Support/Nesting.h"

namespace rp {

Location locationAt(llvm::SourceMgr &source, MLIRContext *context,
                    const char *position);

/// What to do about a dynamic shape, or an op that serves one.
std::string adviceOnDynamicShapes();
/// Refuses a shape that is dynamic or past the limits.
LogicalResult checkShape(Location loc, ArrayRef<int64_t> shape);

/// `text` with each hexadecimal constant of booleans packed as this MLIR reads
/// it, a bit for each; later ones write a byte. Nothing else changes its place.
/// Empty if there is nothing to pack.
std::string packBooleans(StringRef text);

/// The attributes of an op in generic form, wherever they were written.
mlir::NamedAttrList attributesOf(Operation *op);

/// Whether the op of this name makes or takes apart a tuple or a token.
bool isTupleOp(StringRef name);
/// Replaces the tuples of a program that has just been parsed by their tensors.
LogicalResult flattenTuples(ModuleOp module);

/// Converts the operands of a reduction or a scatter to the wider types of its
/// region, as StableHLO and HLO do.
void widenToRegion(Operation *op);

/// Holds the text of an op's requested accuracy, while it is imported.
constexpr StringLiteral accuracyAttrName = "result_accuracy";
/// Makes a valid op as accurate as that asks, or refuses it.
LogicalResult honourAccuracy(Operation *op);

/// Whether the attribute, which the op has no field for, leaves its values as
/// they are.
bool isHarmless(Operation *op, mlir::NamedAttribute attribute);

/// Refuses what `rp` takes but StableHLO does not, and an attribute that `rp`
/// does not know and that may bear on a value. The op must be valid in `rp`.
LogicalResult checkStableHLO(Operation *op);

/// Gives the tags of an imported dot or convolution the model's meaning.
void applyPrecisionModel(Operation *op, PrecisionModel model);

/// The same for an `rp` op that an earlier import under the CPU's model left
/// with its tags unused.
void reapplyPrecisionModel(Operation *op, PrecisionModel model);

/// Whether the program is MLIR's bytecode, and no text.
bool isBytecode(StringRef program);

/// The name of StableHLO's or CHLO's op for an `rp` op, or an empty string if
/// there is none.
std::string foreignName(OperationName name);

/// Whether a custom call only says where or how its operand is stored.
bool isPlacementAnnotation(StringRef target);

constexpr std::array<StringLiteral, 4> stubDialectNames = {"stablehlo", "chlo",
                                                           "mhlo", "sdy"};
bool hasStubDialects(MLIRContext *context);

/// Marks an op that was written in StableHLO or HLO, while it is imported.
constexpr StringLiteral importedAttrName = "rp.imported";

/// The `rp` op that stands for a StableHLO or CHLO op.
std::optional<RegisteredOperationName> nativeName(OperationName foreign);

} // namespace rp

#endif // RP_LIB_IMPORT_COMMON_COMMON_H
