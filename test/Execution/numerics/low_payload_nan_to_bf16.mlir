// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// A NaN whose payload lies in the dropped bits is still a NaN, not an infinity.
func.func @main() {
  %x0 = stablehlo.constant dense<[0x7F800001, 0xFFFFFFFF]> : tensor<2xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<2xf32>
  %n = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xbf16>
  %got = stablehlo.compare NE, %n, %n : (tensor<2xbf16>, tensor<2xbf16>) -> tensor<2xi1>
  %want = stablehlo.constant dense<true> : tensor<2xi1>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<2xi1>, tensor<2xi1>) -> ()
  return
}
