// Classifies a model's values as weights, activations, keys or gradients.

#ifndef RP_LIB_SITES_ROLES_H
#define RP_LIB_SITES_ROLES_H

#include "rp/Sites/Names.h"
#include "rp/Sites/Sites.h"

#include "rp/Dialect/RP/RPOps.h"

#include <map>

namespace rp {

/// The values that depend on this use directly.
SmallVector<Value> successorsOf(OpOperand &use);

/// Adds `pending` and all its dependents to `reached`, following only the ops
/// for which `passes` is true.
void spread(DenseSet<Value> &reached, SmallVector<Value> pending,
            function_ref<bool(Operation *)> passes);

/// Follows dataflow through a module whose calls have been inlined.
class Roles {
public:
  enum class Role { None, Weight, Activation, Attention, Keys, Values };

  explicit Roles(ModuleOp module);

  /// The role of a contraction's operand.
  Role of(Operation *op, unsigned operand) const;
  bool isGradient(Value value) const { return gradients.contains(value); }
  /// Whether `value` depends only on weights and constants.
  bool isFixed(Value value) const {
    return !varying.contains(value) && !isGradient(value);
  }
  bool isBackward(Operation *op) const {
    return isBackwardPiece || backwardOps.contains(op);
  }

  /// `Site::cacheDims`, if the operand holds keys or values.
  std::optional<std::array<int64_t, 2>> cacheDimsOf(OpOperand &use) const;

  /// Whether either operand of the contraction is fixed.
  bool hasWeight(Operation *op) const;

  /// A key that is equal for a forward op and the backward ops derived from it.
  using Key = std::pair<std::string, const void *>;
  static Key keyOf(Operation *op);

private:
  void findGradients(ModuleOp module);
  SmallVector<Value> findCotangents(ModuleOp module) const;
  void addKeysAndValues(Operation *op);
  bool isGradientOfScores(Value gradient) const;
  bool hasGradient(Operation *op) const;
  bool comesFromWeighted(Operation *op) const;

  bool isBackwardPiece;
  DenseSet<Operation *> backwardOps;
  DenseSet<Value> varying, gradients, cachedOrigins;
  /// The keys and values of the forward pass.
  DenseMap<OpOperand *, Role> cached;
  /// Whether the forward contractions with this key have a weight, or nullopt
  /// if they disagree.
  std::map<Key, std::optional<bool>> forward;
};

} // namespace rp

#endif // RP_LIB_SITES_ROLES_H
