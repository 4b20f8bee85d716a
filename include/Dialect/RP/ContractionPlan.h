// The one place that decides how a dot or a convolution is computed: the order
// of its sum, which docs/semantics.md specifies, and the kind of its kernel.

#ifndef RP_DIALECT_RP_CONTRACTIONPLAN_H
#define RP_DIALECT_RP_CONTRACTIONPLAN_H

#include "rp/Dialect/RP/Precision.h"
#include "rp/Runtime/CallingConvention.h"

namespace rp {

/// A contraction computes each element of its result as
///
///   for each block of terms:
///     partial = 0
///     for each term, and each of its planes: partial += factor * factor
///     total += partial
///
/// A term is one pair of operand elements, and a plane is one product for that
/// term. A term has one plane, unless the operands are split into pieces.
struct ContractionPlan : ContractionPrecision {
  /// The half-open range [`first`, `second`) of an operand's pieces. The sum of
  /// these pieces is one factor.
  using Pieces = std::pair<int, int>;

  /// The plan that is written on the op. For an op without one, this is the
  /// plan that `--rp-plan-contractions` would write.
  static ContractionPlan of(Operation *op);
  /// Derives the rest of the plan from this precision and the op's shapes.
  static ContractionPlan choose(Operation *op,
                                const ContractionPrecision &precision);

  /// Replaces the op's tags, algorithm and accumulator with this plan.
  void writeTo(Operation *op) const;

  /// The number of terms in a block. Short sums are more accurate than one
  /// long sum.
  static constexpr int64_t blockLength(int64_t planes) {
    constexpr int64_t step = 32;
    return llvm::divideCeilSigned(sumBlockLength / step, planes) * step;
  }

  ContractionMethod method;
  /// The lhs and rhs factors of each plane.
  SmallVector<std::array<Pieces, 2>> planes;
  /// If false, all terms are in one block.
  bool isBlocked;
  /// Whether each product is rounded before it is added. Otherwise the two are
  /// one fused multiply-add.
  bool roundsProducts;
  /// The order of a convolution's terms: the roles of its kernel's dimensions,
  /// as in `ConvDimensionsAttr`, outermost first.
  Dims summedRoles;
};

/// Whether the op is a dot of vectors, or a batch of those, along their last
/// dimensions. Plain floats are then multiplied, and summed as by a `reduce`.
bool isInnerProduct(Operation *op);

/// Whether the op is a contraction that is computed in register tiles.
bool isPackedContraction(Operation *op);

/// Whether the dot's kernel could read its right operand in place, if that were
/// stored in panels of this many columns.
bool suitsPanels(DotGeneralOp dot, int64_t columns);

/// Reports a `plan` attribute that does not fit its op.
LogicalResult verifyPlan(Operation *op);

} // namespace rp

#endif // RP_DIALECT_RP_CONTRACTIONPLAN_H
