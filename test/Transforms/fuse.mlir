// RUN: rp-opt %s --rp-simplify --rp-fuse | rp-opt | FileCheck %s

// CHECK-LABEL: @rows
// CHECK-NEXT: rp.fusion(%arg0)
// CHECK: rp.exponential
// CHECK: rp.reduce
// CHECK: rp.divide
// CHECK-NOT: rp.fusion
func.func @rows(%x: tensor<64x32xf32>) -> tensor<64x32xf32> {
  %zero = rp.constant dense<0.0> : tensor<f32>
  %e = rp.exponential %x : tensor<64x32xf32>
  %s = rp.reduce(%e init: %zero) applies rp.add across dimensions = [1] : (tensor<64x32xf32>, tensor<f32>) -> tensor<64xf32>
  %b = rp.broadcast_in_dim %s, dims = [0] : (tensor<64xf32>) -> tensor<64x32xf32>
  %y = rp.divide %e, %b : tensor<64x32xf32>
  return %y : tensor<64x32xf32>
}

// A rounding joins the packing, and what follows joins the epilogue.
// CHECK-LABEL: @layers
// CHECK-NEXT: rp.fusion(%arg0)
// CHECK: rp.round
// CHECK-NEXT: rp.dot {{.*}} precision = [HIGH, HIGH]
// CHECK-NEXT: rp.tanh
// CHECK-NEXT: rp.reduce_precision
// CHECK-NEXT: rp.return
// CHECK: rp.dot
func.func @layers(%x: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %r = rp.round %x, format = f16 : tensor<32x32xf32>
  %0 = rp.dot %r, %x, precision = [HIGH, HIGH] : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %t = rp.tanh %0 : tensor<32x32xf32>
  %h = rp.reduce_precision %t, format = e8m7 : tensor<32x32xf32>
  %1 = rp.dot %h, %x : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  return %1 : tensor<32x32xf32>
}

// CHECK-LABEL: @nothing_is_computed_twice
// CHECK-NEXT: %[[T:.*]] = rp.tanh %arg0
// CHECK-NEXT: rp.fusion(%[[T]], %arg1)
func.func @nothing_is_computed_twice(%v: tensor<32xf32>, %x: tensor<64x32xf32>) -> tensor<64x32xf32> {
  %t = rp.tanh %v : tensor<32xf32>
  %b = rp.broadcast_in_dim %t, dims = [1] : (tensor<32xf32>) -> tensor<64x32xf32>
  %y = rp.add %b, %x : tensor<64x32xf32>
  return %y : tensor<64x32xf32>
}

// In one kernel, a single thread would add all the terms.
// CHECK-LABEL: func @stages_of_a_long_sum
// CHECK: %[[PARTS:.*]] = rp.fusion(%arg0)
// CHECK: rp.fusion(%[[PARTS]])
func.func @stages_of_a_long_sum(%x: tensor<64x256x32xf32>) -> tensor<f32> {
  %zero = rp.constant dense<0.0> : tensor<f32>
  %0 = rp.reduce(%x init: %zero) applies rp.add across dimensions = [1]
    : (tensor<64x256x32xf32>, tensor<f32>) -> tensor<64x32xf32>
  %1 = rp.reduce(%0 init: %zero) applies rp.add across dimensions = [0, 1] : (tensor<64x32xf32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}
