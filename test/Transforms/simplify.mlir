// RUN: rp-opt %s --rp-simplify | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %[[DOT:.*]] = rp.dot_general %arg1, %arg0, contracting_dims = [0] x [1]
// CHECK-NEXT: %[[ROUNDED:.*]] = rp.round %[[DOT]]
// CHECK-NEXT: %[[AGAIN:.*]] = rp.round %[[ROUNDED]]
// CHECK-NEXT: return %[[AGAIN]], %[[ROUNDED]]
func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) -> (tensor<4x2xf32>, tensor<4x2xf32>) {
  %0 = rp.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %1 = rp.transpose %0, dims = [1, 0] : (tensor<2x4xf32>) -> tensor<4x2xf32>
  %2 = rp.round %1, format = f16 : tensor<4x2xf32>
  %3 = rp.copy %1 : tensor<4x2xf32>
  %4 = rp.round %3, format = f16 : tensor<4x2xf32>
  %5 = rp.round %2, format = bf16 : tensor<4x2xf32>
  return %5, %4 : tensor<4x2xf32>, tensor<4x2xf32>
}
