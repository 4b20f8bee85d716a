// Follows the axes of attention's scores through ops that rearrange tensors.

#ifndef RP_DIALECT_RP_AXES_H
#define RP_DIALECT_RP_AXES_H

#include "rp/Dialect/RP/Building.h"

namespace rp {

/// The scores are a matrix of queries and keys for each head. Several query
/// heads that share their keys may be `Groups` within one head.
enum class ScoreAxis { Heads, Groups, Rows, Columns };

/// Reshapes may split an axis over several dimensions, or merge it with others.
/// So a position along it is a number of several digits. This digit is
/// `position / weight % extent`, and moves by `stride` in a tensor's row-major
/// order.
struct Digit {
  bool operator==(const Digit &) const = default;

  ScoreAxis axis;
  int64_t weight, extent, stride;
};

/// Where the axes lie in one tensor. Equal layouts have equal lists.
class Digits {
public:
  /// Adds an axis that consists of these dimensions, outermost first.
  void add(ScoreAxis axis, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
  void add(Digit digit);

  /// How many positions of the axis the tensor tells apart.
  int64_t extentOf(ScoreAxis axis) const;
  /// Whether the axis consists of exactly these dimensions, in this order.
  bool isMadeOf(ScoreAxis axis, ArrayRef<int64_t> shape,
                ArrayRef<int64_t> dims) const;
  /// The digits in each dimension, or nullopt if a boundary between dimensions
  /// does not divide a digit.
  std::optional<SmallVector<SmallVector<Digit, 1>>>
  byDimension(ArrayRef<int64_t> shape) const;

  bool operator==(const Digits &) const = default;
  ArrayRef<Digit> list() const { return digits; }

private:
  /// By axis, and then by falling weight.
  SmallVector<Digit, 4> digits;
};

/// In `carry`, the op's result. An operand goes by its number.
constexpr unsigned theResult = ~0U;

/// Given the digits of an operand or the result of `op`, returns those of
/// another, without the ones that it lacks. Returns nullopt if `op` does not
/// keep positions apart along each of the digits.
std::optional<Digits> carry(Operation *op, unsigned from, unsigned to,
                            const Digits &digits);

/// The dimensions of a tensor of `count` elements in which each of `digits` is
/// one. The others have a `weight` of 0.
SmallVector<Digit> exposeDigits(ArrayRef<Digit> digits, int64_t count);

/// Views `x` with a dimension for each of `axes`, and a last one for the rest.
Value arrange(TensorBuilder &b, Value x, const Digits &digits,
              ArrayRef<ScoreAxis> axes);
/// The inverse of `arrange`, for a tensor of this shape.
Value rearrange(TensorBuilder &b, Value arranged, ArrayRef<int64_t> shape,
                const Digits &digits, ArrayRef<ScoreAxis> axes);

/// The axes of the result of a dot, whose operand `rowSide` gives the rows.
Digits digitsOfScores(Operation *dot, unsigned rowSide);

} // namespace rp

#endif // RP_DIALECT_RP_AXES_H
