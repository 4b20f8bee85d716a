// top_k must not read a position from memory that it has not written. The fill
// makes such a position a wild one.
// RUN: env MALLOC_PERTURB_=1 rp-run %s | FileCheck %s
// CHECK: tensor<3x1xi32>
// CHECK-COUNT-3: [69]
func.func @main() -> tensor<3x1xi32> {
  %0 = rp.iota dim = 1 : tensor<3x70xi32>
  %x = rp.optimization_barrier %0 : tensor<3x70xi32>
  %values, %places = rp.top_k(%x, k = 1) : tensor<3x70xi32> -> (tensor<3x1xi32>, tensor<3x1xi32>)
  return %places : tensor<3x1xi32>
}
