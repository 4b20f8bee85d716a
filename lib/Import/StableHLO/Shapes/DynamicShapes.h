// Gives a program with dynamic shapes, as `jax.export` writes it, static or
// symbolic ones.

#ifndef RP_LIB_IMPORT_STABLEHLO_SHAPES_DYNAMICSHAPES_H
#define RP_LIB_IMPORT_STABLEHLO_SHAPES_DYNAMICSHAPES_H

#include "SizeValues.h"

#include "rp/Import/Import.h"

namespace rp {

/// Whether the op of this name reads a shape, or takes one as an operand.
bool isDynamicOp(StringRef name);
/// Replaces such an op, or a custom call that is one, by its static form.
/// Returns the new op, whose result types are still the old ones, or `op`
/// itself if it is of another kind.
FailureOr<Operation *> makeStatic(Operation *op, SizeValues &values);

bool hasDynamicShapes(ModuleOp module);
/// Finds the shape of every value that the entry function computes. The other
/// ops must be `rp` ops already, but need not have been verified.
LogicalResult resolveShapes(ModuleOp module, const EntryShapes &entry);

} // namespace rp

#endif // RP_LIB_IMPORT_STABLEHLO_SHAPES_DYNAMICSHAPES_H
