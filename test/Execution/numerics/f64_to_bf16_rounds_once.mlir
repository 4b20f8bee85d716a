// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// 1 + 2^-8 + 2^-40 is above the tie; by way of f32 it would land on it and round down.
func.func @main() {
  %x0 = stablehlo.constant dense<[0x3FF0100000001000]> : tensor<1xf64>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xf64>
  %got = stablehlo.convert %x : (tensor<1xf64>) -> tensor<1xbf16>
  %want = stablehlo.constant dense<[1.0078125]> : tensor<1xbf16>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<1xbf16>, tensor<1xbf16>) -> ()
  return
}
