// RUN: not rp-run %s 2>&1 | FileCheck %s
// CHECK: error: check failed: check.{{.*}} at index [{{.*}}]: got {{.+}}, expected
// An infinity is not close to the largest number.
func.func @main() {
  %x0 = stablehlo.constant dense<[0xFF800000]> : tensor<1xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xf32>
  %got = stablehlo.negate %x : tensor<1xf32>
  %want = stablehlo.constant dense<[0x7F7FFFFF]> : tensor<1xf32>
  stablehlo.custom_call @check.expect_close(%got, %want) {has_side_effect = true} : (tensor<1xf32>, tensor<1xf32>) -> ()
  return
}
