// Attention masks, whose huge negative values stand for "leave this out".

#ifndef RP_SITES_MASKS_H
#define RP_SITES_MASKS_H

#include "rp/Support/LLVM.h"

#include "llvm/ADT/MapVector.h"

namespace rp {

/// No device rounds a mask: it skips those elements. docs/reference/sites.md
/// says what counts as one. Calls must have been inlined.
struct Masks {
  static Masks of(ModuleOp module);

  /// The bound at or below which an element of `value` is masked, if any can
  /// be.
  std::optional<double> floorOf(Value value) const;

  /// The constants that are masks, each with its least value.
  llvm::MapVector<Value, double> constants;
  /// Of those, the ones that only start a maximum, as in any softmax.
  DenseSet<Value> starts;
  /// The arguments that are added to scores, and so may hold one.
  SetVector<Value> arguments;
  DenseMap<Value, double> floors;
};

} // namespace rp

#endif // RP_SITES_MASKS_H
