// Rounds the exact result of an op, to avoid double rounding through f32 or
// f64.

#ifndef RP_CODEGEN_ELEMENTS_EXACT_H
#define RP_CODEGEN_ELEMENTS_EXACT_H

#include "rp/Dialect/RP/Attributes.h"
#include "rp/Emit/Rounding.h"

namespace rp {

/// Returns 32 random bits per lane, different ones for each draw number. Draw 0
/// is the one that a standalone rounding uses.
using RandomDraws = function_ref<Num(int64_t)>;

/// The result of `op` on `terms`, which are f32 or f64, before any rounding.
struct ExactResult {
  Arithmetic op;
  Nums terms;

  /// Rounds the result once, to a value that is representable in both the
  /// scalar format and `type`.
  Num round(FloatType type, const Format &format,
            RandomDraws random = nullptr) const;
  /// The same for the format that `grid` describes. `plainly` rounds an
  /// ordinary float to that format.
  Num round(FloatType type, ArrayRef<Num> grid, RandomDraws random,
            function_ref<Num(Num)> plainly) const;
};

/// Dekker's two-sum: the rounded sum and its rounding error.
std::pair<Num, Num> twoSum(Num x, Num y);

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_EXACT_H
