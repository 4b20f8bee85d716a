// RUN: rp-opt %s --rp-graph=output=- -o /dev/null | FileCheck %s

// CHECK: digraph rp
// CHECK: [[X:n[0-9]+]] [label="argument 0\ntensor<4xf32>"
// CHECK: [[ROUND:n[0-9]+]] [label="round\nbf16\na \"name\"\ntensor<4xf32>", fillcolor=darkred
// CHECK: [[DOT:n[0-9]+]] [label="dot\nHIGH, HIGH, sums in f16\ntensor<f32>"
// CHECK: [[X]] -> [[ROUND]];
// CHECK: [[ROUND]] -> [[DOT]];
func.func @main(%x: tensor<4xf32>) -> tensor<f32> {
  %0 = rp.round %x, format = bf16 : tensor<4xf32> loc("a \"name\"")
  %1 = rp.dot %0, %x, precision = [HIGH, HIGH] {accumulate = "f16"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return %1 : tensor<f32>
}
