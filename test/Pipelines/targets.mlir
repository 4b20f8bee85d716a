// The pipeline's output goes through stock tools, to vector code for each CPU.
// DEFINE: %{arch} = x86_64
// DEFINE: %{cpu} = x86-64-v3
// DEFINE: %{prefix} = AVX2
// DEFINE: %{assembly} = rp-opt %s --rp-to-llvm-pipeline=cpu=%{cpu} | mlir-translate --mlir-to-llvmir | llc -mtriple=%{arch} -mcpu=%{cpu} \
// DEFINE:   | FileCheck %s --check-prefixes=CHECK,%{prefix}
// RUN: %{assembly}
// REDEFINE: %{cpu} = skylake-avx512
// REDEFINE: %{prefix} = AVX512
// RUN: %{assembly}
// REDEFINE: %{arch} = aarch64
// REDEFINE: %{cpu} = neoverse-n1
// REDEFINE: %{prefix} = NEON
// RUN: %{assembly}

// Two dots share one inner kernel, and it has a whole tile of sums.
// CHECK: {{^}}multiply_f32
// AVX2-COUNT-12: vfmadd{{.*}}ymm
// AVX512-COUNT-24: vfmadd{{.*}}zmm
// NEON-COUNT-24: fmla {{.*}}.4s
// CHECK-NOT: {{^}}multiply_f32
func.func @main(%a: tensor<256x256xf32>, %b: tensor<256x128xf32>) -> tensor<256x128xf32> {
  %0 = rp.dot %a, %a : (tensor<256x256xf32>, tensor<256x256xf32>) -> tensor<256x256xf32>
  %1 = rp.dot %0, %b : (tensor<256x256xf32>, tensor<256x128xf32>) -> tensor<256x128xf32>
  return %1 : tensor<256x128xf32>
}
