// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// A narrowing convert followed by a widening one still rounds.
func.func @main() {
  %x0 = stablehlo.constant dense<[257.0, 259.0]> : tensor<2xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<2xf32>
  %n = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xbf16>
  %got = stablehlo.convert %n : (tensor<2xbf16>) -> tensor<2xf32>
  %want = stablehlo.constant dense<[256.0, 260.0]> : tensor<2xf32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()
  return
}
