// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// e8m23 changes no f32, whatever its sign or size.
func.func @main() {
  %x0 = stablehlo.constant dense<[0x40A00000, 0x80000000, 0x00000001, 0x7F7FFFFF]> : tensor<4xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<4xf32>
  %r = stablehlo.reduce_precision %x, format = e8m23 : tensor<4xf32>
  %got = stablehlo.bitcast_convert %r : (tensor<4xf32>) -> tensor<4xui32>
  %want = stablehlo.constant dense<[0x40A00000, 0x80000000, 0x00000001, 0x7F7FFFFF]> : tensor<4xui32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<4xui32>, tensor<4xui32>) -> ()
  return
}
