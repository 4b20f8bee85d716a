// Attention masks, whose huge negative values stand for "leave this out".

#ifndef RP_SITES_MASKS_H
#define RP_SITES_MASKS_H

#include "rp/Support/LLVM.h"

#include "llvm/ADT/MapVector.h"

namespace rp {

/// Real devices skip masked elements, and so never round a mask.
/// docs/reference/sites.md says what counts as a mask. Calls must have been
/// inlined.
struct Masks {
  static Masks of(ModuleOp module);

  /// Whether a constant is negative enough to be a mask.
  static bool isMaskValue(double value);
  /// No real score is as low as this.
  static constexpr double lowestScore = -1e7;

  /// Elements of `value` at or below the returned bound are masked. Returns
  /// nullopt if no mask reaches `value`.
  std::optional<double> floorOf(Value value) const;

  /// The constants that are masks, each with its minimum value.
  llvm::MapVector<Value, double> constants;
  /// The subset of `constants` that are only the initial value of a maximum, as
  /// in any softmax.
  DenseSet<Value> starts;
  /// The arguments that are added to attention scores, and so may hold a mask.
  SetVector<Value> arguments;
  DenseMap<Value, double> floors;
};

} // namespace rp

#endif // RP_SITES_MASKS_H
