// The passes that finish a program which a front end has traced op by op.

#ifndef RP_TRANSFORMS_TRACED_H
#define RP_TRANSFORMS_TRACED_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Support/LLVM.h"

#include <map>

namespace rp {

/// An integer that is equal for all the ops that come from one call in the
/// user's code, such as a `softmax`, and for the ops of that call's gradient.
constexpr StringLiteral userOpAttrName = "rp.user_op";
inline std::optional<int64_t> userOpOf(Operation *op) {
  auto number = op->getAttrOfType<IntegerAttr>(userOpAttrName);
  return number ? std::optional(number.getValue().getSExtValue())
                : std::nullopt;
}

/// If `op` is a call with `rp.layer`, returns the function that holds the
/// layer's ops; else null. Layers do not nest.
func::FuncOp layerCalledBy(Operation *op);
/// Replaces each such call by its ops, under its own names.
void inlineLayers(ModuleOp module);
void eraseUncalledLayers(ModuleOp module);

/// The values that depend on anything but weights and constants.
DenseSet<Value> findVaryingValues(func::FuncOp function);

/// For each `rp.user_op` with contractions, whether they have a weight as an
/// operand. A number whose contractions disagree is left out.
using WeightedOps = std::map<int64_t, bool>;
/// Looks at the forward contractions of `function`.
WeightedOps findWeightedOps(func::FuncOp function);
/// What `--rp-mark-backward-contractions` does. `forward` may come from another
/// program.
void markBackwardContractions(func::FuncOp function,
                              const WeightedOps &forward);

/// What `--rp-mark-inside` does.
void markInside(func::FuncOp function);

/// What `--rp-remove-unused` does. Returns the former numbers of the arguments
/// that remain.
FailureOr<SmallVector<unsigned>> removeUnused(func::FuncOp function,
                                              ArrayRef<unsigned> keptArguments);

} // namespace rp

#endif // RP_TRANSFORMS_TRACED_H
