// RUN: rp-opt %s --rp-fuse --rp-to-lrp --lrp-assign-buffers --lrp-to-vector=cpu=x86-64-v3 \
// RUN:   | FileCheck %s --implicit-check-not=vector.gather --implicit-check-not='{{arith.(div|rem).i.*vector}}'

// A bias that repeats every few rows is read in whole vectors, whatever the rows' length.
// CHECK: vector.load
func.func @main(%x: tensor<8x12x49xf32>, %bias: tensor<12x49xf32>) -> tensor<8x12x49xf32> {
  %zero = rp.constant dense<0.0> : tensor<f32>
  %0 = rp.broadcast_in_dim %bias, dims = [1, 2] : (tensor<12x49xf32>) -> tensor<8x12x49xf32>
  %1 = rp.add %x, %0 : tensor<8x12x49xf32>
  %2 = rp.reduce(%1 init: %zero) applies rp.add across dimensions = [2] : (tensor<8x12x49xf32>, tensor<f32>) -> tensor<8x12xf32>
  %3 = rp.broadcast_in_dim %2, dims = [0, 1] : (tensor<8x12xf32>) -> tensor<8x12x49xf32>
  %4 = rp.divide %1, %3 : tensor<8x12x49xf32>
  return %4 : tensor<8x12x49xf32>
}
