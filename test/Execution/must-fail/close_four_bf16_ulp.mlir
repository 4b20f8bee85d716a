// RUN: not rp-run %s 2>&1 | FileCheck %s
// CHECK: error: check failed: check.{{.*}} at index [{{.*}}]: got {{.+}}, expected
// The unit is that of the operands' type.
func.func @main() {
  %x0 = stablehlo.constant dense<[0xBF80]> : tensor<1xbf16>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xbf16>
  %got = stablehlo.negate %x : tensor<1xbf16>
  %want = stablehlo.constant dense<[0x3F84]> : tensor<1xbf16>
  stablehlo.custom_call @check.expect_close(%got, %want) {has_side_effect = true} : (tensor<1xbf16>, tensor<1xbf16>) -> ()
  return
}
