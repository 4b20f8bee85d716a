// RUN: not rp-run %s 2>&1 | FileCheck %s
// CHECK: error: check failed: check.{{.*}} at index [{{.*}}]: got {{.+}}, expected
// Only the last element differs.
func.func @main() {
  %x0 = stablehlo.constant dense<[1, 2, 3, 4, 5, 6, 7, 8, 9]> : tensor<9xi32>
  %x = stablehlo.optimization_barrier %x0 : tensor<9xi32>
  %got = stablehlo.negate %x : tensor<9xi32>
  %want = stablehlo.constant dense<[-1, -2, -3, -4, -5, -6, -7, -8, -8]> : tensor<9xi32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<9xi32>, tensor<9xi32>) -> ()
  return
}
