// Picks the built-in kernels for an x86 CPU's instructions.

#ifndef RP_LIB_RUNTIME_CPU_INSTRUCTIONSETS_H
#define RP_LIB_RUNTIME_CPU_INSTRUCTIONSETS_H

#include "rp/Runtime/CallingConvention.h"

namespace rp {

/// What the CPU has beyond AVX2 and FMA, which all the kernels need.
struct InstructionSets {
  bool avx512;
  /// AVX-512 VNNI, which multiplies bytes.
  bool bytes;
  /// AVX-512 BF16, where it is faster than the two multiply-adds it replaces.
  bool fastBf16;
};

PlainDotKernel plainDotKernelFor(InstructionSets sets);
MultiplyKernel floatKernelFor(InstructionSets sets);
/// Returns null unless `sets.bytes` is true.
MultiplyKernel integerKernelFor(InstructionSets sets);
/// Returns null unless `sets.fastBf16` is true.
MultiplyKernel pairKernelFor(InstructionSets sets);

} // namespace rp

#endif // RP_LIB_RUNTIME_CPU_INSTRUCTIONSETS_H
