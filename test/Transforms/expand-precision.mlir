// RUN: rp-opt %s --rp-expand-precision | FileCheck %s

// CHECK-LABEL: @high
// CHECK: %[[A0:.*]] = rp.round %arg0, format = "bf16+toward_zero"
// CHECK: %[[REST:.*]] = rp.subtract %arg0, %[[A0]]
// CHECK: rp.round %[[REST]], format = "bf16"
// CHECK: %[[B0:.*]] = rp.round %arg1, format = "bf16+toward_zero"
// CHECK-COUNT-2: rp.dot %{{[0-9]+}}, %{{[0-9]+}} :
// CHECK: rp.dot %[[A0]], %[[B0]] :
// CHECK-NOT: rp.dot
func.func @high(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<f32> {
  %0 = rp.dot %a, %b, precision = [HIGH, HIGH] : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: @other_types_ignore_tags
// CHECK-NEXT: rp.dot %arg0, %arg0
func.func @other_types_ignore_tags(%a: tensor<4xf64>) -> tensor<f64> {
  %0 = rp.dot %a, %a, precision = [HIGH, HIGH] : (tensor<4xf64>, tensor<4xf64>) -> tensor<f64>
  return %0 : tensor<f64>
}
