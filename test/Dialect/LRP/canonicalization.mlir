// RUN: rp-opt %s --rp-fuse --rp-to-lrp --canonicalize --cse | FileCheck %s

// A twin keeps its constants in its region.
// CHECK: lrp.fusion
// CHECK: rp.constant dense<2.0
// CHECK-NEXT: rp.multiply
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %two = rp.constant dense<2.0> : tensor<8xf32>
  %0 = rp.multiply %x, %two : tensor<8xf32>
  return %0 : tensor<8xf32>
}
