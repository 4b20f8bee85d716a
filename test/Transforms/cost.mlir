// RUN: rp-opt %s --rp-cost | FileCheck %s
// RUN: rp-opt %s --rp-fuse --rp-cost | FileCheck %s --check-prefix=FUSED

// CHECK: func.func @main{{.*}} {rp.cost = {bytes = 8260 : i64, flops = 25088 : i64, transcendentals = 256 : i64}}
// FUSED: func.func @main{{.*}} flops = 25088 : i64, transcendentals = 256 : i64}}
// FUSED: rp.fusion(%arg0) attributes {rp.cost = {bytes = 2048 : i64, flops = 24832 : i64, transcendentals = 256 : i64}}
func.func @main(%x: tensor<16x16xf32>, %zero: tensor<f32>) -> (tensor<16x16xf32>, tensor<16xf32>) {
  // CHECK: rp.round {{.*}}bytes = 2048 : i64, flops = 256 : i64, transcendentals = 0
  %0 = rp.round %x, format = bf16 : tensor<16x16xf32>
  // 3 products of 2 * 16^3
  // CHECK: rp.dot {{.*}}bytes = 3072 : i64, flops = 24576
  %1 = rp.dot %0, %x, precision = [HIGH, HIGH] : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  // CHECK: rp.tanh {{.*}}flops = 0 : i64, transcendentals = 256
  %2 = rp.tanh %1 : tensor<16x16xf32>
  // CHECK: rp.reduce{{.*}}bytes = 1092 : i64, flops = 256
  %3 = rp.reduce(%x init: %zero) applies rp.add across dimensions = [1] : (tensor<16x16xf32>, tensor<f32>) -> tensor<16xf32>
  return %2, %3 : tensor<16x16xf32>, tensor<16xf32>
}
