// Helpers shared by the importers and the exporter.

#ifndef RP_LIB_IMPORT_COMMON_COMMON_H
#define RP_LIB_IMPORT_COMMON_COMMON_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "rp/Dialect/RP/RPOps.h"
#include "rp/Import/Import.h"
#include "rp/Support/Nesting.h"

namespace rp {

Location locationAt(llvm::SourceMgr &source, MLIRContext *context,
                    const char *position);

/// A hint for errors about a dynamic shape, or about an op on dynamic shapes.
std::string adviceOnDynamicShapes();
/// Reports an error if the shape is dynamic or exceeds the limits.
LogicalResult checkShape(Location loc, ArrayRef<int64_t> shape);

/// Repacks each hexadecimal boolean constant in `text` from one byte per
/// element, as later MLIR releases write it, to one bit, as this release reads
/// it. All other text keeps its offset. Returns an empty string if there is
/// nothing to pack.
std::string packBooleans(StringRef text);

/// The attributes and the properties of an op in generic form, as one list.
mlir::NamedAttrList attributesOf(Operation *op);

/// The function that a custom call's `called_computations` names. Returns null
/// unless it names exactly one.
func::FuncOp soleComputation(Operation *call, Attribute called);

/// Whether the op of this name makes or takes apart a tuple or a token.
bool isTupleOp(StringRef name);
/// Replaces the tuples of a program that has just been parsed by their tensors.
LogicalResult flattenTuples(ModuleOp module);

/// Whether `type` or its elements have a type of the `quant` dialect.
inline bool isQuantized(Type type) {
  return isa<mlir::quant::QuantizedType>(mlir::getElementTypeOrSelf(type));
}

/// Builds StableHLO's `uniform_quantize` or `uniform_dequantize`.
Value buildUniformOp(ImplicitLocOpBuilder &b, StringRef name, Value x,
                     Type result);

/// Converts the operands of a reduction or a scatter to the wider types of its
/// region, as StableHLO and HLO do.
void widenToRegion(Operation *op);

/// During import, this attribute holds the text of an op's requested accuracy.
constexpr StringLiteral accuracyAttrName = "result_accuracy";
/// Makes a verified op as accurate as its `result_accuracy` asks, or reports an
/// error.
LogicalResult honourAccuracy(Operation *op);

/// Whether an attribute that the op does not define can be ignored, because it
/// does not affect results.
bool isHarmless(Operation *op, mlir::NamedAttribute attribute);

/// Rejects an op that is valid in `rp` but not in StableHLO, or that has an
/// unknown attribute that might affect results. The op must be valid in `rp`.
LogicalResult checkStableHLO(Operation *op);

/// Interprets the precision tags of an imported dot or convolution under
/// `model`.
void applyPrecisionModel(Operation *op, PrecisionModel model);

/// The same for an `rp` op that was imported earlier under the CPU model, which
/// left its tags unused.
void reapplyPrecisionModel(Operation *op, PrecisionModel model);

/// Whether the program is MLIR bytecode rather than text.
bool isBytecode(StringRef program);

/// The name of StableHLO's or CHLO's op for an `rp` op, or an empty string if
/// there is none.
std::string foreignName(OperationName name);

/// Whether a custom call only says where or how its operand is stored.
bool isPlacementAnnotation(StringRef target);

constexpr std::array<StringLiteral, 5> stubDialectNames = {
    "stablehlo", "chlo", "mhlo", "sdy", "check"};
bool hasStubDialects(MLIRContext *context);

/// The `rp` op that corresponds to a StableHLO or CHLO op.
std::optional<RegisteredOperationName> nativeName(OperationName foreign);

} // namespace rp

#endif // RP_LIB_IMPORT_COMMON_COMMON_H
