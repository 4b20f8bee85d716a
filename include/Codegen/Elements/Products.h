// The arithmetic of a contraction's sum, independent of how its terms are read.

#ifndef RP_CODEGEN_ELEMENTS_PRODUCTS_H
#define RP_CODEGEN_ELEMENTS_PRODUCTS_H

#include "rp/Codegen/Elements/Element.h"
#include "rp/Codegen/Elements/Exact.h"
#include "rp/Dialect/RP/ContractionPlan.h"

namespace rp {

/// Emits the sum that a `ContractionPlan` describes.
class ProductSum {
public:
  explicit ProductSum(Operation *op) : op(op), plan(ContractionPlan::of(op)) {}

  /// How many partial products, or "planes", each term has.
  int64_t planes() const { return static_cast<int64_t>(plan.planes.size()); }
  /// The factor that an element of operand `side` contributes to each plane.
  Nums factorsOf(const Element &element, int side) const;

  /// `start` returns the state of an empty sum, `add` adds term number `term`
  /// to it, and `finish` returns the result. `random` takes a product's number.
  /// `initial` is null unless the op has that operand.
  Elements start(Emitter &b, int64_t lanes, Num initial = {}) const;
  Elements add(ArrayRef<Element> state, Num term, const Element &lhs,
               const Element &rhs, function_ref<Num(Num)> random) const;
  Element finish(ArrayRef<Element> state) const;
  /// Replaces `add` and `finish` if the plan has a tensor core unit.
  /// `read` returns the two elements of each of `count` terms, and is called
  /// more than once per term.
  Element sumInUnit(ArrayRef<Element> state, Num count,
                    function_ref<Elements(Num)> read) const;

  Operation *op;
  ContractionPlan plan;

private:
  Element addComplex(const Element &sum, const Element &lhs,
                     const Element &rhs) const;
};

/// sum + a * b, rounded once: to the accumulator's format, or else to its type.
Num addProduct(Num sum, Num a, Num b, const std::optional<Format> &accumulator,
               RandomDraws random = nullptr);

/// For vectors of i16: the sum of each two adjacent products, as an i32.
Num addPairsOfProducts(Num a, Num b);

/// Twice the f4E2M1FN with this bit pattern: 0, 1, 2, 3, 4, 6, 8 or 12, signed.
Num doubledCode(Num pattern);

/// A block's sum of codes, which is an i32 or an f32, times both its scales.
/// `areDoubled` is as `multipliesDoubledCodes` gives it.
Num scaleSum(Num sum, Num lhsScale, Num rhsScale, bool areDoubled);

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_PRODUCTS_H
