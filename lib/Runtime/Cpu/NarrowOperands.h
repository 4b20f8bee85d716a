// Products whose operands turn out to fit bf16 or bytes, on the instructions
// for those. The values decide, so it does not matter how they came to be
// narrow, or whether a format is known only at run time.

#ifndef RP_LIB_RUNTIME_CPU_NARROWOPERANDS_H
#define RP_LIB_RUNTIME_CPU_NARROWOPERANDS_H

#include "Tiles.h"

namespace rp {

/// Each multiplies panels of AVX-512's width, from column 0 or `left` on, for
/// as long as that gives the bits of the plain chain. It returns the first
/// column that it has not done.
int64_t multiplyAsBytes(const PackedProduct &product, bool ofIntegers);
int64_t multiplyAsBf16(const PackedProduct &product, int64_t left);

/// Room for all of A and one panel of B in the words of an instruction. The
/// panel is made just before its use, and so is in the L1 cache.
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
