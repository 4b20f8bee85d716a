// RUN: rp-translate --export-stablehlo %s | FileCheck %s --implicit-check-not=rp.
// RUN: rp-opt %s --rp-round=format=bf16+stochastic | not rp-translate --export-stablehlo 2>&1 | FileCheck %s --check-prefix=RANDOM
// RUN: rp-opt %s --rp-accumulate=format=f16 | not rp-translate --export-stablehlo 2>&1 | FileCheck %s --check-prefix=SUM

// CHECK: "chlo.erf"
// CHECK: "stablehlo.bitcast_convert"
// CHECK: "stablehlo.dot"{{.*}}precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]
// RANDOM: error: 'rp.round' op rounds to 'bf16+stochastic', and stochastic rounding cannot be exported
// SUM: error: 'rp.dot' op has an accumulator format, which cannot be exported
func.func @main(%x: tensor<4xf32>) -> tensor<f32> {
  %0 = rp.erf %x : tensor<4xf32>
  %1 = rp.round %0, format = f8E4M3FN : tensor<4xf32>
  %2 = rp.dot %1, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return %2 : tensor<f32>
}
