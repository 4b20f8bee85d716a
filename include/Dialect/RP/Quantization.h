// Quantized values: codes, and the scales of their groups.

#ifndef RP_DIALECT_RP_QUANTIZATION_H
#define RP_DIALECT_RP_QUANTIZATION_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// A tensor as `rp.dequantize` takes it.
struct Quantized {
  static Quantized of(DequantizeOp op);
  /// The results of an op that has a format.
  static Quantized of(QuantizeOp op);
  /// Operand 0 or 1 of a contraction that `hasScales`.
  static Quantized ofOperand(Operation *op, unsigned side);

  /// `shifts` if it is of this kind, and otherwise null.
  Value zeroPoints() const;
  Value offsets() const;

  /// Builds an `rp.dequantize` with elements of type `element`.
  Value dequantize(TensorBuilder &b, Type element) const;
  /// Builds plain ops that have the bits of that op.
  Value spellOut(TensorBuilder &b, Type element) const;
  /// Repeats `each`, which has an element for each group, over the groups.
  Value spread(TensorBuilder &b, Value each) const;

  bool operator==(const Quantized &) const = default;

  Value codes, scales = nullptr, shifts = nullptr;
  /// How many codes share a scale along each dimension.
  Dims groups = {};
};

/// The number of groups along each dimension.
Dims countGroups(ArrayRef<int64_t> shape, ArrayRef<int64_t> groups);

/// f64 if any of `types` is f64, and otherwise f32.
FloatType realTypeFor(ArrayRef<Type> types);
/// The type of the codes that `rp.quantize` gives for elements of `type`.
Type codeTypeOf(const Format &format, Type type);
/// Whether a NaN must be recorded in its group's scale, because the format's
/// codes have no NaN and its scale does not depend on the values.
bool keepsNanInScale(const Format &format);

/// Builds plain ops before `op` that have the bits of `rp.dequantize` of its
/// results, without making the codes.
Value buildRoundTrip(QuantizeOp op, Type element);

/// Builds before `op`, whose format is NVFP4, the scalar by which the E4M3
/// scale of each block is multiplied.
Value buildGlobalScale(QuantizeOp op);

/// The format in which `rp.pack` would make the op's codes smaller, if any.
std::optional<Format> packingOf(QuantizeOp op);
/// Makes every user of the op's codes read them from packed bytes.
void packCodes(QuantizeOp op, const Format &packing);
/// Whether each byte holds whole codes, and no row is padded.
bool fillsBytes(Value codes, const Format &packing);

/// Gives a contraction these codes and scales as its operands.
void setScaledOperands(Operation *op, const Quantized &lhs,
                       const Quantized &rhs);
/// Makes it a plain contraction of its codes.
void dropScales(Operation *op);
/// Makes it a plain contraction of its dequantized codes.
void dequantizeOperands(Operation *op);
/// Reports scales that do not fit their contraction.
LogicalResult verifyScales(Operation *op);

/// Whether the op has scales, and both operands are f4E2M1FN. Twice such a code
/// is an integer, and their sums are exact, so they can be summed as integers.
bool multipliesDoubledCodes(Operation *op);
/// Whether it does, or both operands are integers of at most 8 bits.
bool multipliesBytes(Operation *op);
/// An i32 holds any sum of this many products of bytes less their zero points.
constexpr int64_t mostByteProducts = INT32_MAX / (255 * 255);
/// The shortest block whose scales a register tile applies, and the longest
/// such block of bytes.
constexpr int64_t leastTileBlock = 8, mostByteBlock = 512;

/// For a contraction with scales that a kernel can compute: the number of
/// consecutive terms that share both scales. Any other such contraction is
/// expanded into a plain one for each block.
std::optional<int64_t> scaleBlockOf(Operation *op);

} // namespace rp

#endif // RP_DIALECT_RP_QUANTIZATION_H
