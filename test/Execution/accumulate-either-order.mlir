// In bf16, 256 + 1 is 256, whichever way round the region adds.
// RUN: rp-run %s --accumulate=bf16 | FileCheck %s
// CHECK: tensor<f32> 256
func.func @main() -> tensor<f32> {
  %x = rp.constant dense<[256.0, 1.0, 1.0]> : tensor<3xf32>
  %zero = rp.constant dense<0.0> : tensor<f32>
  %0 = "rp.reduce"(%x, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = rp.add %b, %a : tensor<f32>
    rp.return %c : tensor<f32>
  }) {dimensions = array<i64: 0>} : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
