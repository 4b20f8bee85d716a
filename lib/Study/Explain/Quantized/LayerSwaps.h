// Builds the reference with a switch for each layer of the model, which puts
// that layer in place of the reference's own.

#ifndef RP_LIB_STUDY_EXPLAIN_QUANTIZED_LAYERSWAPS_H
#define RP_LIB_STUDY_EXPLAIN_QUANTIZED_LAYERSWAPS_H

#include "WeightComparison.h"

namespace rp {

/// An *anchor* is a value that passes between the model's layers, and that the
/// reference has too. A swap replaces the anchors that a layer reaches first by
/// the model's computation of them, from the anchors before.
class LayerSwaps {
public:
  /// Both programs must have their roundings written in. `results` is as
  /// `matchResults` gives it.
  LayerSwaps(const ModelView &model, const ModelView &reference,
             const WeightComparison &weights,
             ArrayRef<std::pair<unsigned, unsigned>> results);

  struct Swap {
    /// The layers that have no other swap.
    std::vector<std::string> layers;
    std::vector<size_t> switches;
  };
  /// There is one for each layer that is quantized or rounded in either model,
  /// or whose weights differ.
  std::vector<Swap> swaps;

  /// The other layers that differ and are swapped along with a swap's own.
  std::vector<std::string> othersIn(const Swap &swap) const;
  /// Gives the layer a swap, unless it is swapped along with another.
  void add(StringRef layer);
  /// Makes the swaps of these layers one.
  void join(ArrayRef<std::string> layers);

  /// The function `main` takes the model's arguments, the reference's, and a
  /// byte for each switch. It returns the reference's measured results.
  OwningOpRef<ModuleOp> build() const;
  size_t switchCount() const { return switched.size(); }

private:
  void findAnchors(const WeightComparison &weights);
  std::vector<size_t> switchesAfter(ArrayRef<Operation *> ops);

  const ModelView &model, &reference;
  ArrayRef<std::pair<unsigned, unsigned>> results;
  /// Maps each anchor to the reference's value.
  DenseMap<Value, Value> anchors;
  /// The anchor of each switch.
  llvm::MapVector<Value, size_t> switched;
  /// Each differing layer, and the switches of the anchors that it reaches.
  std::vector<std::pair<StringRef, std::vector<size_t>>> reaches;
};

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_QUANTIZED_LAYERSWAPS_H
