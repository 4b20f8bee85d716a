// One step of a tensor core on a tile of sums, and the parts that the methods
// of summing share.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_TILESTEP_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_TILESTEP_H

#include "UnitSteps.h"

namespace rp {

struct TileStep {
  /// Packed exponents are biased by this, so that a zero's is 0, as in cleared
  /// memory.
  static constexpr int bias = -UnitSum::noExponent;
  /// A result of `largestOfProducts` is below this if all the products are 0.
  static constexpr int empty = bias + bias / 2;

  static Num powerOfTwo(Num exponent) {
    return ((exponent + 127) << 23).asFloat();
  }
  /// The stored exponent of an f32, which is -127 for a zero.
  static Num exponentOf(Num x) { return ((x.bits() >> 23) & 255) - 127; }

  Emitter &emitter() const { return begin.emitter(); }
  int64_t lanes() const { return sums.front().lanes(); }

  /// The step by `UnitSum::step`, which takes any values.
  Nums runPlainly() const;
  /// The same for any number of steps.
  Nums runEachPlainly() const;
  /// For each sum, the largest exponent of a product, with twice the bias.
  Nums largestOfProducts() const { return unpair(largestInPairs()); }
  /// The same as i16s, with two sums' in each vector.
  Nums largestInPairs() const;
  static Nums unpair(ArrayRef<Num> pairs);
  /// `x * scale`, truncated to an i32.
  Num cut(Num x, Num scale) const;
  /// Adds the products from `first` to `last` to `start`, each `cut`.
  Nums addProducts(ArrayRef<Num> start, Num first, Num last,
                   ArrayRef<Num> scales) const;

  const UnitSum &core;
  ArrayRef<Num> sums;
  Num begin, end;
  TileReader read;
};

/// How many terms `stepOnMatrixCore` takes. That is a whole number of steps.
int termsAtOnce(const UnitSum &core);
/// The sums after that many terms, by one of AMD's methods.
Nums stepOnMatrixCore(const TileStep &step);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_PACKED_TILESTEP_H
