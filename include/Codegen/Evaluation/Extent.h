// Counts and distances that may depend on symbolic sizes.

#ifndef RP_CODEGEN_EVALUATION_EXTENT_H
#define RP_CODEGEN_EVALUATION_EXTENT_H

#include "rp/Emit/Emitter.h"

namespace rp {

/// A polynomial in the symbolic sizes, each of which is at least 1. A number
/// from a shape becomes one by `of`; any other number is a constant.
class Extent {
public:
  Extent(int64_t constant = 0) : fixed(constant) {}
  static Extent of(ArrayRef<int64_t> standIns, int64_t number);
  static Extent of(const Emitter &b, int64_t number) {
    return of(b.standIns, number);
  }

  Extent operator+(const Extent &other) const;
  Extent operator-(const Extent &other) const { return *this + -other; }
  Extent operator*(const Extent &other) const;
  Extent operator-() const { return *this * -1; }
  bool operator==(const Extent &other) const = default;

  std::optional<int64_t> constant() const {
    return parts.empty() ? std::optional(fixed) : std::nullopt;
  }
  /// Whether this is at least `other` at all sizes. False if that is unclear.
  bool isAtLeast(const Extent &other) const;
  /// The sum of the negative terms.
  Extent negativePart() const;

  // A divisor must be positive, and a single product.

  /// The sum of the terms that `divisor` divides, divided by it.
  Extent wholeTimes(const Extent &divisor) const;
  bool isMultipleOf(const Extent &divisor) const {
    return wholeTimes(divisor) * divisor == *this;
  }
  /// A lower bound of the quotient. For constants, the quotient rounded down.
  Extent divideDown(const Extent &divisor) const;
  /// The largest product that divides both this and `divisor`.
  Extent commonFactor(const Extent &divisor) const;
  /// The largest constant that divides this.
  int64_t staticFactor() const;

  /// The value if each size were its stand-in, which for a single product is
  /// its number in a shape.
  int64_t asNumber() const;
  /// The number of each term. That of the constant term is first.
  Dims terms() const;
  Num emit(Emitter &b) const;

private:
  /// `symbols` is a product of stand-ins, and 1 for the constant term.
  struct Part {
    int64_t symbols, factor;
    bool operator==(const Part &) const = default;
  };

  void add(Part part);
  SmallVector<Part, 4> allParts() const;

  int64_t fixed;
  /// The other terms, sorted by their symbols.
  SmallVector<Part, 0> parts;
};

} // namespace rp

#endif // RP_CODEGEN_EVALUATION_EXTENT_H
