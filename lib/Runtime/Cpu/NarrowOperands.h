// Faster kernels for products whose operands turn out to fit bf16, or, if they
// are integers, bytes. They test the values at run time, so it does not matter
// how the values became narrow, or whether the format is known at compile time.

#ifndef RP_LIB_RUNTIME_CPU_NARROWOPERANDS_H
#define RP_LIB_RUNTIME_CPU_NARROWOPERANDS_H

#include "Tiles.h"

namespace rp {

/// Both functions multiply AVX-512 panels, for
/// as long as the result is bit-identical to ordinary multiply-adds. They
/// return the first column that is left to do.
int64_t multiplyAsBytes(const PackedProduct &product);
int64_t multiplyAsBf16(const PackedProduct &product);

/// The kernel of `multiplyPairsName`.
void multiplyPairs(const PackedProduct *product);

/// Buffers for all of A and one panel of B, in the operand layout of `Op`. The
/// panel is filled just before its use, and so is in the L1 cache.
template <typename Op>
class NarrowCopies {
public:
  explicit NarrowCopies(const PackedProduct &product)
      : room(panelWords + product.rows * Op::rowStride), b(room.data),
        a(b + panelWords) {}

  PackedProduct inPlaceOf(PackedProduct panel) const {
    panel.a = a;
    panel.b = b;
    panel.step = Op::columns;
    panel.depth = llvm::divideCeilSigned(panel.depth, Op::terms);
    return panel;
  }

  static constexpr int64_t panelWords = Op::mostSteps * Op::columns;
  Floats room;
  float *const b, *const a;
};

} // namespace rp

#endif // RP_LIB_RUNTIME_CPU_NARROWOPERANDS_H
