// RUN: rp-opt %s --rp-split-sums | FileCheck %s

// CHECK-LABEL: @row
// CHECK: %[[PARTS:.*]] = rp.reduce{{.*}} : (tensor<1x4x256x32xf32>, tensor<f32>) -> tensor<1x4x32xf32>
// CHECK: rp.reduce(%[[PARTS]] init: %arg1)
func.func @row(%x: tensor<32768xf32>, %init: tensor<f32>) -> tensor<f32> {
  %0 = rp.reduce(%x init: %init) applies rp.add across dimensions = [0] : (tensor<32768xf32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: @dots
func.func @dots(%m: tensor<8x64xf32>, %any: tensor<?x64xf32>, %v: tensor<64xf32>, %z: tensor<8x8xcomplex<f32>>)
    -> (tensor<8xf32>, tensor<?xf32>, tensor<8x8xcomplex<f32>>) {
  // CHECK: rp.multiply
  // CHECK: rp.reduce
  %0 = rp.dot_general %m, %m, batching_dims = [0] x [0], contracting_dims = [1] x [1]
      : (tensor<8x64xf32>, tensor<8x64xf32>) -> tensor<8xf32>
  // CHECK: rp.dot %arg1, %arg2
  %1 = rp.dot %any, %v : (tensor<?x64xf32>, tensor<64xf32>) -> tensor<?xf32>
  // CHECK-COUNT-4: rp.dot {{.*}} -> tensor<8x8xf32>
  // CHECK: rp.complex
  %2 = rp.dot %z, %z : (tensor<8x8xcomplex<f32>>, tensor<8x8xcomplex<f32>>) -> tensor<8x8xcomplex<f32>>
  return %0, %1, %2 : tensor<8xf32>, tensor<?xf32>, tensor<8x8xcomplex<f32>>
}
