// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// With 10 mantissa bits the spacing above 2048 is 2.
func.func @main() {
  %x0 = stablehlo.constant dense<[2049.0, 2051.0, -2049.0]> : tensor<3xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<3xf32>
  %got = stablehlo.reduce_precision %x, format = e5m10 : tensor<3xf32>
  %want = stablehlo.constant dense<[2048.0, 2052.0, -2048.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  return
}
