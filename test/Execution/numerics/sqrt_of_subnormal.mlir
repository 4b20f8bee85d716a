// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// sqrt(2^-140) is 2^-70: subnormal operands are not zero.
func.func @main() {
  %x0 = stablehlo.constant dense<[0x00000200]> : tensor<1xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xf32>
  %got = stablehlo.sqrt %x : tensor<1xf32>
  %want = stablehlo.constant dense<[0x1C800000]> : tensor<1xf32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<1xf32>, tensor<1xf32>) -> ()
  return
}
