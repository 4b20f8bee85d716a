// Resolves a contraction's precision tags, algorithm and accumulator.

#ifndef RP_DIALECT_RP_PRECISION_H
#define RP_DIALECT_RP_PRECISION_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// How an operand is split into narrower pieces whose sum approximates it. Each
/// piece is the remainder so far, truncated; the last piece is rounded instead.
struct Split {
  /// The pieces' format. Without one, the only piece is the value itself.
  std::optional<Format> format;
  int pieces = 1;

  /// The format, including the rounding mode, that produces this piece.
  Format formatOf(int piece) const;
};

/// The precision in which a dot or a convolution multiplies and adds.
struct ContractionPrecision {
  /// Reads the op's `plan`, or else resolves its other attributes.
  static ContractionPrecision of(Operation *op);

  /// The (lhs piece, rhs piece) pairs that are multiplied, largest first.
  SmallVector<std::pair<int, int>> products() const;
  /// Whether the operands are multiplied and added as they are, in `sumType`.
  bool isPlain() const {
    return !lhs.format && !rhs.format && !accumulator && !core && !isScaled;
  }

  /// The element type that products are formed and summed in.
  Type sumType;
  Split lhs, rhs;
  /// Piece i is multiplied by piece j where i + j is less than this.
  int depth = 1;
  /// The running sum is rounded to this after every product, in index order.
  std::optional<Format> accumulator;
  /// The tensor core that does the sum, if any.
  TensorCoreAttr core;
  /// The unit of `core`, once `--rp-assign-units` has picked one. Both operands
  /// then have a format and a single piece.
  std::optional<Unit> unit;
  /// Whether the operands are codes, whose sums are scaled.
  bool isScaled = false;
};

/// The sum type of a contraction that has no algorithm and no tensor core. It
/// is wide enough for the operands and the result, and has at least 32 bits.
Type defaultSumType(Operation *op);

/// The format that a conversion to this float type rounds to.
Format formatOfType(Type type);

/// The `accumulate` of a contraction or of its plan. Each function returns null
/// if the attribute is absent or of the other kind.
FormatAttr getAccumulator(Operation *op);
TensorCoreAttr getTensorCore(Operation *op);
/// Whether the op has a tensor core whose unit `--rp-assign-units` must still
/// pick.
bool awaitsUnit(Operation *op);
/// Into how many parts `--rp-assign-units` must still cut the op's sum.
int getSplit(Operation *op);
/// Whether each of the op's sums is one running sum, which could start from a
/// given value.
bool canResume(Operation *op);
void setAccumulator(Operation *op, const Format &format);

/// The names of the attributes that every contraction has.
constexpr StringLiteral precisionAttrName = "precision_config";
constexpr StringLiteral algorithmAttrName = "algorithm";
constexpr StringLiteral accumulateAttrName = "accumulate";
constexpr StringLiteral seedAttrName = "seed";
constexpr StringLiteral siteAttrName = "site";
constexpr StringLiteral planAttrName = "plan";
/// The precision tags that an imported contraction was written with. They do
/// not affect results, but the export restores them.
constexpr StringLiteral sourceTagsAttrName = "rp.source_tags";
void copyPrecision(Operation *from, Operation *to);

/// The plan that `--rp-plan-contractions` has written on the op, or null.
inline PlanAttr getPlan(Operation *op) {
  return op->getAttrOfType<PlanAttr>(planAttrName);
}

} // namespace rp

#endif // RP_DIALECT_RP_PRECISION_H
