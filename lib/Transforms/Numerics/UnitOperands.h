// What a contraction's operand holds, as a tensor core would be given it.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H
#define RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H

#include "ScaledContraction.h"

namespace rp {

class UnitOperand {
public:
  /// Follows the operand back through the ops that only move values. Absent
  /// unless that finds a format narrower than its `type`.
  static std::optional<UnitOperand> trace(OpOperand &use, const Format &type);

  bool isScaled() const { return source != nullptr; }
  /// Builds the unscaled values and their scales before the contraction.
  ScaledOperand build() const;

  OpOperand *use;
  /// That of the unscaled values.
  Format format;
  /// The program itself has widened the values from a type of this format.
  bool isConverted = false;

  /// Where scaled values are made: a rounding, or a product or quotient with
  /// one number. `moves` lead from the contraction to there.
  Operation *source = nullptr;
  SmallVector<Operation *> moves = {};
  /// How many values share a scale along each dimension, there and here.
  Dims sourceExtents = {}, extents = {};
};

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H
