// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// 2^-20 is an f16 subnormal: convert keeps it, reduce_precision makes it zero.
func.func @main() {
  %x0 = stablehlo.constant dense<[0x35800000]> : tensor<1xf32>
  %x = stablehlo.optimization_barrier %x0 : tensor<1xf32>
  %r = stablehlo.reduce_precision %x, format = e5m10 : tensor<1xf32>
  %n = stablehlo.convert %x : (tensor<1xf32>) -> tensor<1xf16>
  %w = stablehlo.convert %n : (tensor<1xf16>) -> tensor<1xf32>
  %got = stablehlo.subtract %w, %r : tensor<1xf32>
  %want = stablehlo.constant dense<[0x35800000]> : tensor<1xf32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<1xf32>, tensor<1xf32>) -> ()
  return
}
