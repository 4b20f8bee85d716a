// RUN: not rp-run %s 2>&1 | FileCheck %s
// CHECK: error: check failed: check.{{.*}} at index [{{.*}}]: got {{.+}}, expected
// 0.002 is past the limit of 0.001.
func.func @main() {
  %x0 = stablehlo.constant dense<[-1.0]> : tensor<1xf64>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xf64>
  %got = stablehlo.negate %x : tensor<1xf64>
  %want = stablehlo.constant dense<[1.002]> : tensor<1xf64>
  stablehlo.custom_call @check.expect_almost_eq(%got, %want) {has_side_effect = true} : (tensor<1xf64>, tensor<1xf64>) -> ()
  return
}
