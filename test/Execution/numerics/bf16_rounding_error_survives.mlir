// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// 256 + 0.75 is 256 in bf16, so the lost part, y - ((x + y) - x), is 0.75.
func.func @main() {
  %x0 = stablehlo.constant dense<[256.0, 1.0]> : tensor<2xbf16>
  %x = stablehlo.optimization_barrier %x0 : tensor<2xbf16>
  %y0 = stablehlo.constant dense<[0.75, 0.001953125]> : tensor<2xbf16>
  %y = stablehlo.optimization_barrier %y0 : tensor<2xbf16>
  %s = stablehlo.add %x, %y : tensor<2xbf16>
  %d = stablehlo.subtract %s, %x : tensor<2xbf16>
  %got = stablehlo.subtract %y, %d : tensor<2xbf16>
  %want = stablehlo.constant dense<[0.75, 0.001953125]> : tensor<2xbf16>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<2xbf16>, tensor<2xbf16>) -> ()
  return
}
