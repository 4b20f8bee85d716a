// The arithmetic of a contraction's sum, whatever finds its terms.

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

  /// How many products one term makes.
  int64_t planes() const { return static_cast<int64_t>(plan.planes.size()); }
  /// The factor in each of those, given an element of operand `side`.
  Nums factorsOf(const Element &element, int side) const;

  /// The state of a sum of no terms; the state after the term of this number;
  /// and the result. `random` takes the number of a product.
  Elements start(Emitter &b, int64_t lanes) const;
  Elements add(ArrayRef<Element> state, Num term, const Element &lhs,
               const Element &rhs, function_ref<Num(Num)> random) const;
  Element finish(ArrayRef<Element> state) const;
  /// With a unit, the result in place of those three. `read` gives the two
  /// elements of each of `count` terms, and is asked more than once.
  Element sumInUnit(Num count, int64_t lanes,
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

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_PRODUCTS_H
