// Finds the built-in kernels that the host's CPU can run.

#include "rp/Runtime/Cpu/BuiltinKernels.h"

#include "InstructionSets.h"
#include "rp/Runtime/Cpu/Machine.h"

namespace rp {

const BuiltinKernels &BuiltinKernels::forHost() {
  static const BuiltinKernels kernels = []() -> BuiltinKernels {
#if defined(__x86_64__)
    const HostCpu &cpu = HostCpu::get();
    bool bytes = cpu.has("avx512bw") && cpu.has("avx512vnni");
    // Use bf16 only on AMD's CPUs, which alone have SSE4a. Intel's CPUs have
    // more execution units for f32 than for bf16.
    InstructionSets sets{cpu.has("avx512f"), bytes,
                         bytes && cpu.has("avx512bf16") && cpu.has("sse4a")};
    if (cpu.has("avx2") && cpu.has("fma"))
      return {plainDotKernelFor(sets), floatKernelFor(sets),
              integerKernelFor(sets), pairKernelFor(sets)};
#endif
    return {};
  }();
  return kernels;
}

} // namespace rp
