// The format and scales of a contraction's operand, as a tensor core sees it.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H
#define RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H

#include "ScaledContraction.h"

namespace rp {

class UnitOperand {
public:
  /// Follows the operand back through the ops that only move values. Returns
  /// nullopt unless it finds a format narrower than `type`.
  static std::optional<UnitOperand> trace(OpOperand &use, const Format &type);

  bool isScaled() const { return source != nullptr; }
  /// Builds the unscaled values and their scales before the contraction.
  ScaledOperand build() const;

  OpOperand *use;
  /// The format of the unscaled values.
  Format format;
  /// Whether the program itself widened the values from a type of this format.
  bool isConverted = false;

  /// The op that produces the scaled values: a rounding, or a product or
  /// quotient with a scalar. `moves` are the ops from the contraction back to
  /// it.
  Operation *source = nullptr;
  SmallVector<Operation *> moves = {};
  /// How many values share a scale along each dimension, at `source` and at the
  /// contraction.
  Dims sourceExtents = {}, extents = {};
};

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H
