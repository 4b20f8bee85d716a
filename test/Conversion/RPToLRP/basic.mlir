// RUN: rp-opt %s --rp-to-lrp | rp-opt | FileCheck %s

// CHECK-LABEL: @signature(%arg0: memref<8xf32> {lrp.param = 0 : index}, %arg1: memref<8xf32> {lrp.output = 0 : index}, %arg2: memref<8xf32> {lrp.output = 1 : index})
// CHECK-NEXT: lrp.round(%arg0, %arg1) {format = #rp.format<"bf16">}
// CHECK-NEXT: lrp.copy(%arg0, %arg2)
// CHECK-NEXT: return
func.func @signature(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = rp.round %x, format = bf16 : tensor<8xf32>
  return %0, %x : tensor<8xf32>, tensor<8xf32>
}

// The state lives in the output, and the body changes it in place.
// CHECK-LABEL: @loop
// CHECK: lrp.copy(%arg0, %arg3)
// CHECK: lrp.while
// CHECK: }, {
// CHECK-NEXT: lrp.dynamic_update_slice(%arg3, %arg1, %[[I:.*]], %arg3)
// CHECK-NEXT: lrp.add(%[[I]], %arg2, %[[I]])
// CHECK-NEXT: }
func.func @loop(%x: tensor<8xf32>, %u: tensor<2xf32>, %n: tensor<i32>) -> tensor<8xf32> {
  %0:2 = rp.while(%i = %n, %s = %x) : tensor<i32>, tensor<8xf32> cond {
    %more = rp.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    rp.return %more : tensor<i1>
  } do {
    %t = rp.dynamic_update_slice %s, %u, %i : (tensor<8xf32>, tensor<2xf32>, tensor<i32>) -> tensor<8xf32>
    %j = rp.add %i, %n : tensor<i32>
    rp.return %j, %t : tensor<i32>, tensor<8xf32>
  }
  return %0#1 : tensor<8xf32>
}

// CHECK-LABEL: @gemm
// CHECK-NEXT: lrp.gemm_bias(%arg0, %arg0, %arg1, %arg2) {alpha = 2.000000e+00 : f64, beta = 1.000000e+00 : f64
// CHECK-SAME: precision_config = [#rp<precision HIGH>, #rp<precision HIGH>]
// CHECK-NEXT: return
func.func @gemm(%a: tensor<8x8xf32>, %c: tensor<8xf32>) -> tensor<8x8xf32> {
  %two = rp.constant dense<2.0> : tensor<8x8xf32>
  %0 = rp.dot %a, %a, precision = [HIGH, HIGH] : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = rp.multiply %two, %0 : tensor<8x8xf32>
  %b = rp.broadcast_in_dim %c, dims = [1] : (tensor<8xf32>) -> tensor<8x8xf32>
  %2 = rp.add %b, %1 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// CHECK-LABEL: @a_rounding_keeps_the_bias_apart
// CHECK-NOT: gemm_bias
func.func @a_rounding_keeps_the_bias_apart(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = rp.dot %a, %a : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = rp.reduce_precision %0, format = e8m7 : tensor<8x8xf32>
  %2 = rp.add %1, %a : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}
