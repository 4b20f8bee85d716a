// Built-in kernels that multiply packed operands.

#include "InstructionSets.h"
#include "NarrowOperands.h"
#include "ZeroOperands.h"

#if defined(__x86_64__)
namespace rp {
namespace {

template <int Lanes>
struct FloatInstruction : Instruction<Lanes, 1> {
  using Words = typename Instruction<Lanes, 1>::Words;

  [[gnu::always_inline]] static void add(Words &sum, const Words &a,
                                         const Words &b) {
    sum = __builtin_elementwise_fma(a, b, sum);
  }
};

struct IntegerInstruction : Instruction<16, 1> {
  [[gnu::always_inline]] static void add(Words &sum, const Words &a,
                                         const Words &b) {
    sum = (Words)((Bits)sum + (Bits)a * (Bits)b);
  }
};

template <typename Op>
[[gnu::always_inline]] inline void multiplyFrom(const PackedProduct &product,
                                                int64_t left) {
  Fetcher fetcher(product);
  for (; left < product.columns; left += Op::mostVectors * Op::lanes)
    multiplyColumns(Op(), columnsOf<Op>(product, left), fetcher);
}

[[gnu::target("avx2,fma")]] void multiplyInAvx2(const PackedProduct *product) {
  if (!ZeroProduct<8>(*product).run())
    multiplyFrom<FloatInstruction<8>>(*product, 0);
}

[[gnu::target("avx512f"), clang::min_vector_width(512), gnu::noinline]] void
multiplyInAvx512(const PackedProduct &product, int64_t left) {
  multiplyFrom<FloatInstruction<16>>(product, left);
}

template <bool HasBf16>
[[gnu::target("avx512f"), clang::min_vector_width(512)]] void
multiplyNarrowestFirst(const PackedProduct *product) {
  if (!ZeroProduct<16>(*product).run())
    multiplyInAvx512(*product, HasBf16 ? multiplyAsBf16(*product) : 0);
}

[[gnu::target("avx512f"), clang::min_vector_width(512)]] void
multiplyIntegers(const PackedProduct *product) {
  multiplyFrom<IntegerInstruction>(*product, multiplyAsBytes(*product));
}

} // namespace

MultiplyKernel floatKernelFor(InstructionSets sets) {
  if (sets.fastBf16)
    return multiplyNarrowestFirst<true>;
  return sets.avx512 ? multiplyNarrowestFirst<false> : multiplyInAvx2;
}

MultiplyKernel integerKernelFor(InstructionSets sets) {
  return sets.bytes ? multiplyIntegers : nullptr;
}

MultiplyKernel pairKernelFor(InstructionSets sets) {
  return sets.fastBf16 ? multiplyPairs : nullptr;
}

} // namespace rp
#endif
