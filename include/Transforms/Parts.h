// Builds one part of a tensor, such as a tile of attention's scores, from parts
// of the tensors that it is computed from.

#ifndef RP_TRANSFORMS_PARTS_H
#define RP_TRANSFORMS_PARTS_H

#include "rp/Dialect/RP/Axes.h"
#include "rp/Dialect/RP/Sizes.h"

namespace rp {

/// `size` of an axis's `extent` positions, from the i64 scalar `start` on.
struct AxisSpan {
  Value start;
  int64_t size, extent;
  /// This divides both `start` and `size`.
  int64_t alignment = 1;
  /// Whether the span may pass the end. It then repeats the last position.
  bool mayOverrun = false;
};

/// Blocks of one size that cover an axis. The last may overlap the one before.
struct AxisBlocks {
  /// Has blocks of at most `most` positions.
  static AxisBlocks of(Sizes &sizes, int64_t extent, int64_t most);
  AxisSpan at(TensorBuilder &b, Value number) const;

  int64_t count, size, extent;
};

class Parts {
public:
  /// The parts are built where `b` then points. `inner` ops have to be copied.
  /// Other ops are copied if they are views, decode their operands, or are
  /// elementwise ops on a whole matrix, such as a mask.
  explicit Parts(TensorBuilder &b, const DenseSet<Operation *> *inner = nullptr)
      : b(b), inner(inner) {}

  void restrict(ScoreAxis axis, const AxisSpan &span) {
    spans[static_cast<size_t>(axis)] = span;
  }
  /// Makes `part` stand for that part of `x`.
  void assume(Value x, const Digits &digits, Value part) {
    made[x].emplace_back(digits, part);
  }

  /// The part of `x`, or null if it cannot be built.
  Value of(Value x, const Digits &digits);
  /// Its shape, or nullopt.
  std::optional<Dims> shapeOfPart(Value x, const Digits &digits) const;
  /// `whole`, with `part` in its place. No span may overrun.
  Value place(Value whole, const Digits &digits, Value part);

  /// The digits of the tensors that `inner` ops reduce.
  const DenseMap<Value, Digits> *ofReduced = nullptr;
  /// Chooses further ops to copy.
  bool (*isWorthCopying)(Operation *) = nullptr;

private:
  const AxisSpan *spanOf(const Digit &digit) const;
  /// How many of the digit's values the part has, or 0 if they are no range.
  int64_t sizeOf(const Digit &digit) const;
  /// The dimensions in which a part of `x` is a box, with its start and size.
  struct Box {
    SmallVector<Digit> dims;
    Dims shape, sizes;
    SmallVector<Value> starts;
  };
  Box boxOf(Value x, const Digits &digits);

  Value make(Value x, const Digits &digits);
  Value cutOut(Value x, const Digits &digits, ArrayRef<int64_t> shape);
  Value cutIota(IotaOp op, const Digits &digits, ArrayRef<int64_t> shape);
  /// Returns null if an operand has no such part.
  Value copy(Operation *op, const Digits &digits, ArrayRef<int64_t> shape);

  TensorBuilder &b;
  const DenseSet<Operation *> *inner;
  std::array<std::optional<AxisSpan>, 4> spans;
  DenseMap<Value, SmallVector<std::pair<Digits, Value>, 1>> made;
  int extraCopies = 0;
};

} // namespace rp

#endif // RP_TRANSFORMS_PARTS_H
