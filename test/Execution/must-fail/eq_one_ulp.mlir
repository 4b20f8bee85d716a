// RUN: not rp-run %s 2>&1 | FileCheck %s
// CHECK: error: check failed: check.{{.*}} at index [{{.*}}]: got {{.+}}, expected
// One ULP is not equal.
func.func @main() {
  %x0 = stablehlo.constant dense<[0xBF800000]> : tensor<1xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xf32>
  %got = stablehlo.negate %x : tensor<1xf32>
  %want = stablehlo.constant dense<[0x3F800001]> : tensor<1xf32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<1xf32>, tensor<1xf32>) -> ()
  return
}
