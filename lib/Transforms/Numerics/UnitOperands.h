// Finds the format in which a tensor core reads a contraction's operand.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H
#define RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H

#include "rp/Dialect/RP/Quantization.h"

namespace rp {

struct UnitOperand {
  /// Follows the operand back through the ops that only move values. Returns
  /// nullopt unless it finds a format narrower than `type`. It may leave unused
  /// ops behind.
  static std::optional<UnitOperand> trace(OpOperand &use, const Format &type);

  /// The unscaled values, and their scales if they have any.
  Quantized values;
  /// The format of the unscaled values.
  Format format;
  /// Whether the program itself widened the values from a type of this format.
  bool isConverted = false;

  /// Whether the scales are those of MX, which are powers of two, or of NVFP4.
  enum class BlockScales { None, MX, NVFP4 } blockScales = BlockScales::None;
  /// NVFP4's scales are E4M3 numbers times this scalar.
  Value globalScale = nullptr;
};

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_UNITOPERANDS_H
