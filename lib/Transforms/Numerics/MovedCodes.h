// Moves codes and scales through the views between them and a contraction.

#ifndef RP_LIB_TRANSFORMS_NUMERICS_MOVEDCODES_H
#define RP_LIB_TRANSFORMS_NUMERICS_MOVEDCODES_H

#include "rp/Dialect/RP/Quantization.h"

namespace rp {

/// Whether the op converts floats to a wider type.
bool widens(Operation *op);

/// An operand of a contraction, as views and widening conversions of the result
/// of `source`.
class MovedOperand {
public:
  explicit MovedOperand(OpOperand &use);

  /// Whether scales with these groups at `source` are constant over runs of the
  /// summed terms, and so can be applied to the sums.
  bool canScaleSums(ArrayRef<int64_t> groups) const;
  /// `source`, if it is an `rp.dequantize` whose codes the contraction can sum.
  DequantizeOp findDequantize() const;
  /// Applies the views to the codes and the scales of `source`'s result.
  Quantized move(Quantized x) const;
  /// The groups of `move`'s result.
  Dims move(Dims groups) const;

  /// Null if it is an argument, or if any shape on the way is dynamic or empty.
  Operation *source = nullptr;

private:
  OpOperand &use;
  SmallVector<Operation *> views;
};

/// The op that made or unpacked `codes`, before any views or gathers; or null.
Operation *findMakerOfCodes(Value codes);
/// The format of their values: that op's, or else that of their type.
Format formatOfCodes(Value codes);

} // namespace rp

#endif // RP_LIB_TRANSFORMS_NUMERICS_MOVEDCODES_H
