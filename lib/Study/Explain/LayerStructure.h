// A program as a run of layers.

#ifndef RP_LIB_STUDY_EXPLAIN_LAYERSTRUCTURE_H
#define RP_LIB_STUDY_EXPLAIN_LAYERSTRUCTURE_H

#include "rp/Study/Explanation.h"
#include "rp/Transforms/Masks.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rp {

/// Calls must have been inlined, and fusions dissolved.
struct Outline {
  explicit Outline(func::FuncOp function);

  /// Whether it is an argument or a constant, as it is or seen another way.
  /// Those belong to whichever layer uses them.
  bool isGiven(Value value) const;
  /// A backward op's begins with `backward/`.
  StringRef layerOf(Operation *op) const;
  OpPlace placeOf(Value value) const;

  /// What the layer of this name gives, even if it has no ops of its own. Null
  /// if there is none with the shape of `like`.
  Value outputLike(StringRef layer, Value like) const;

  struct Layer {
    /// The last float value that leaves it and the layers within it.
    Value output;
    /// The float values that its own ops hand to others.
    SetVector<Value> handedOn;
    Operation *contraction = nullptr;
  };

  func::FuncOp function;
  Masks masks;
  /// Those on whole tensors, in program order.
  std::vector<Operation *> ops;
  /// Those with ops of their own, in the order of their outputs.
  std::vector<std::pair<std::string, Layer>> layers;

private:
  DenseMap<Operation *, std::string> names;
  DenseSet<Operation *> givenOps;
};

/// A boolean of rank 0, and the value that it must have.
using Condition = std::pair<Value, bool>;
/// When the model would compute a value that is `mark::speculative`. Nothing,
/// if that differs from element to element.
std::optional<SmallVector<Condition>> conditionsOf(Value value);

/// A framework's op may be several of rp's, and end in a conversion or a bias.
/// This is the one among them that does its work.
Operation *mainOpOf(Operation *op);

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_LAYERSTRUCTURE_H
