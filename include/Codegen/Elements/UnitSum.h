// The arithmetic of a tensor core, as docs/reference/precision.md states it.

#ifndef RP_CODEGEN_ELEMENTS_UNITSUM_H
#define RP_CODEGEN_ELEMENTS_UNITSUM_H

#include "rp/Dialect/RP/Precision.h"
#include "rp/Emit/Emitter.h"

namespace rp {

/// Factors and sums are f32, scalars or vectors. Counts are i64.
struct UnitSum {
  /// Returns the two factors of the term with this number.
  using Reader = function_ref<std::array<Num, 2>(Num)>;

  /// `plan` must have a unit.
  explicit UnitSum(const ContractionPrecision &plan);

  /// The stored exponent of a factor, as an i32. A subnormal has its format's
  /// minimum exponent, and a zero has `noExponent`.
  Num exponentOf(Num factor, int side) const;
  static constexpr int noExponent = -1000;

  /// The running sum after one step, over the terms from `begin` to `end`.
  Num step(Num sum, Num begin, Num end, Reader read) const;
  /// The same for a `Unit::Pairwise`, given the factors of a whole step. With
  /// `areNormal`, no factor, product or sum may be subnormal.
  Num addPairwise(Num sum, ArrayRef<std::array<Num, 2>> terms,
                  bool areNormal = false) const;
  /// `start` plus `count` terms. If the unit promotes, `start` must be zero.
  Num sum(Num start, Num count, Reader read) const;

  Unit unit;
  std::array<int, 2> leastExponents;
  /// The maximum number of significant bits in a product.
  int productBits;

  /// In the second stage of a `Unit::TwoStage`, the products' sum keeps this
  /// many bits below the larger exponent, and the total keeps one less.
  static constexpr int wideFraction = 32;

private:
  /// The largest exponent among `start` and the products.
  Num largestExponent(Num start, Num begin, Num end, Reader read) const;
  /// The exact sum of `start` and the products, each truncated at `lastPlace`.
  Num addTruncated(Num start, Num lastPlace, Num begin, Num end,
                   Reader read) const;
  Num stepTruncating(Num sum, Num begin, Num end, Reader read) const;
  Num stepInTwoStages(Num sum, Num begin, Num end, Reader read) const;
};

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_UNITSUM_H
