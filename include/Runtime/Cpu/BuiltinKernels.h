// The kernels that are compiled with rp, and that the JIT's code calls.

#ifndef RP_RUNTIME_CPU_BUILTINKERNELS_H
#define RP_RUNTIME_CPU_BUILTINKERNELS_H

#include "rp/Runtime/CallingConvention.h"

namespace rp {

/// Each kernel is null if the host's CPU lacks the instructions for it.
struct BuiltinKernels {
  static const BuiltinKernels &forHost();

  PlainDotKernel plainDot = nullptr;
  MultiplyKernel multiplyFloats = nullptr, multiplyIntegers = nullptr,
                 multiplyPairs = nullptr;
};

} // namespace rp

#endif // RP_RUNTIME_CPU_BUILTINKERNELS_H
