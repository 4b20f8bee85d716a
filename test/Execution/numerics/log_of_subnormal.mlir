// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// log(2^-140) is -140 ln 2.
func.func @main() {
  %x0 = stablehlo.constant dense<[0x00000200]> : tensor<1xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xf32>
  %got = stablehlo.log %x : tensor<1xf32>
  %want = stablehlo.constant dense<[-97.0406053]> : tensor<1xf32>
  stablehlo.custom_call @check.expect_close(%got, %want) {has_side_effect = true} : (tensor<1xf32>, tensor<1xf32>) -> ()
  return
}
