// RUN: rp-opt %s --rp-math-to-sleef=cpu=x86-64-v3 | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: rp-opt %s --rp-math-to-sleef=cpu=neoverse-n1 | FileCheck %s --check-prefixes=CHECK,NEON
// RUN: rp-opt %s --rp-math-to-sleef=cpu=x86-64 | FileCheck %s --check-prefixes=CHECK,SSE

func.func @main(%x: vector<11xf32>, %y: f64) -> (vector<11xf32>, f64, f64) {
  // AVX2-COUNT-2: call @Sleef_finz_sinf8_u10avx2
  // NEON-COUNT-3: call @Sleef_finz_sinf4_u10advsimd
  // SSE-COUNT-11: call @Sleef_sinf4_u10
  %0 = math.sin %x : vector<11xf32>
  // AVX2: call @Sleef_finz_fmodd4_avx2
  // SSE: call @Sleef_fmodd2(
  %1 = arith.remf %y, %y : f64
  // CHECK: math.sqrt
  %2 = math.sqrt %y : f64
  return %0, %1, %2 : vector<11xf32>, f64, f64
}
