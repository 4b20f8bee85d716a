// Symbolic positions within tensors.

#ifndef RP_CODEGEN_EVALUATION_INDEX_H
#define RP_CODEGEN_EVALUATION_INDEX_H

#include "rp/Codegen/Evaluation/Extent.h"
#include "rp/Support/Tensors.h"

namespace rp {

/// Up to this stride, one wide load and a shuffle beat a load for each lane.
constexpr int64_t mostShuffledStride = 4;

/// A position for each lane of a vector, kept symbolic:
///   offset + sum of scale * variable + laneStride * lane
/// Every variable has a known range. So the divisions by which reshapes,
/// broadcasts and transposes move a position mostly cancel at compile time, and
/// a load can see that its lanes are contiguous.
class Index {
public:
  Index(int64_t offset = 0) : offset(offset) {}
  Index(Extent offset) : offset(std::move(offset)) {}
  /// An integer scalar or vector whose lanes are within [0, most].
  static Index variable(Num value, const Extent &most);
  /// The same for a position below `size`, a number from a shape.
  static Index below(Num value, int64_t size) {
    return variable(value, Extent::of(value.emitter(), size) - 1);
  }
  /// 0, 1, ..., count - 1.
  static Index lanes(int64_t count);

  Index operator+(const Index &other) const;
  Index operator-(const Index &other) const { return *this + other * -1; }
  Index operator*(const Extent &factor) const;
  Index &operator+=(const Index &other) { return *this = *this + other; }
  bool operator==(const Index &other) const;

  Extent lowest() const;
  Extent highest() const;
  /// False if that is unclear.
  bool isWithin(const Extent &size) const {
    return lowest().isAtLeast(0) && size.isAtLeast(highest() + 1);
  }
  int64_t laneCount() const;
  bool isUniform() const { return laneCount() == 1; }
  /// The distance from each lane to the next, if that is a constant.
  std::optional<int64_t> stride() const;
  /// The position of lane 0. The stride must be a constant.
  Index first() const;

  /// The quotient, rounded down, and the remainder.
  std::pair<Index, Index> divide(Emitter &b, const Extent &divisor) const;
  /// An i64 if all lanes agree, else a vector of i32 or i64.
  Num emit(Emitter &b) const;

private:
  struct Term {
    Num variable;
    Extent scale, most;
  };

  /// A part that all lanes share, and a unit that divides both it and
  /// `divisor`, such that the rest stays within one unit. The lanes then have
  /// one quotient. Without such a part, returns this whole index and 1.
  std::pair<Index, Extent> findCoarsePart(const Extent &divisor) const;

  Extent offset, laneStride;
  SmallVector<Term, 2> terms;
  int64_t strided = 1;
};

using Coordinates = SmallVector<Index, 4>;

// The shapes and strides below may hold symbolic sizes.

/// Wraps loop counters that range over `shape` as coordinates.
Coordinates asCoordinates(ArrayRef<Num> counters, ArrayRef<int64_t> shape);
/// The coordinates of the row-major `position` in `shape`.
Coordinates delinearize(Emitter &b, Index position, ArrayRef<int64_t> shape);
Index linearize(Emitter &b, ArrayRef<Index> coordinates,
                ArrayRef<int64_t> shape);

/// Maps row-major positions in a shape to memory offsets with given strides.
class Strided {
public:
  Strided(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides);

  /// The offset of the row-major `position`.
  Index at(Emitter &b, Index position) const;
  /// How many consecutive positions are a constant stride apart, and that
  /// stride.
  int64_t runLength() const { return runs.empty() ? 1 : runs.front().first; }
  int64_t runStride() const { return runs.empty() ? 0 : runs.front().second; }

private:
  /// Sizes and strides, innermost first, with contiguous dimensions merged.
  SmallVector<std::pair<int64_t, int64_t>, 4> runs;
};

} // namespace rp

#endif // RP_CODEGEN_EVALUATION_INDEX_H
