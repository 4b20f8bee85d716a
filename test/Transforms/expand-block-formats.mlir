// RUN: rp-opt %s --rp-expand-block-formats --split-input-file --verify-diagnostics | FileCheck %s

// Blocks run along the summed dimension, and the short last one is padded.
// CHECK: rp.pad {{.*}} -> tensor<64x3xf32>
// CHECK: rp.reduce{{.*}} applies rp.maximum across dimensions = [1] : (tensor<2x32x3xi32>
// CHECK: %[[ELEMENTS:.*]] = rp.round {{.*}}, format = "f4E2M1FN+saturate"
// CHECK: %[[SCALED:.*]] = rp.multiply %[[ELEMENTS]]
// CHECK: rp.dot %arg0, %[[SCALED]]
func.func @main(%x: tensor<40xf32>, %w: tensor<40x3xf32>) -> tensor<3xf32> {
  %0 = rp.round %w, format = mxfp4 : tensor<40x3xf32>
  %1 = rp.dot %x, %0 : (tensor<40xf32>, tensor<40x3xf32>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// -----

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{is not on tensors of static shape, which a block format needs}}
  %0 = rp.round %x, format = mxfp4 : tensor<?xf32>
  return %0 : tensor<?xf32>
}
