// Rounding the exact result of an op, where its f32 or f64 would round twice.

#ifndef RP_CODEGEN_ELEMENTS_EXACT_H
#define RP_CODEGEN_ELEMENTS_EXACT_H

#include "rp/Dialect/RP/Attributes.h"
#include "rp/Emit/Rounding.h"

namespace rp {

/// Gives 32 random bits a lane, others for each number. Number 0 is that of a
/// rounding on its own.
using RandomDraws = function_ref<Num(int64_t)>;

/// The result of `op` on `terms`, which are f32 or f64, before any rounding.
struct ExactResult {
  Arithmetic op;
  Nums terms;

  /// Rounds it once, to a value that both the scalar format and `type` hold.
  Num round(FloatType type, const Format &format,
            RandomDraws random = nullptr) const;
  /// The same for the format of `grid`. `plainly` rounds a float to that.
  Num round(FloatType type, ArrayRef<Num> grid, RandomDraws random,
            function_ref<Num(Num)> plainly) const;
};

} // namespace rp

#endif // RP_CODEGEN_ELEMENTS_EXACT_H
