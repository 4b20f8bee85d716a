// RUN: rp-opt %s --rp-to-lrp | rp-opt | FileCheck %s

// CHECK: func.func private @outside(memref<4xf32> {lrp.param = 0 : index}, memref<f32> {lrp.output = 0 : index})
func.func private @outside(tensor<4xf32>) -> tensor<f32>

// CHECK: func.func private @plus
func.func private @plus(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  %0 = rp.add %a, %b : tensor<f32>
  return %0 : tensor<f32>
}

// CHECK: func.func @index(%arg0: index) -> index
func.func @index(%i: index) -> index {
  return %i : index
}

// CHECK: func.func @main
// CHECK: call @outside(%arg0, %[[INIT:.*]]) : (memref<4xf32>, memref<f32>) -> ()
// CHECK: lrp.reduce(%arg0, %[[INIT]], %arg1)
// CHECK-NOT: call
// CHECK: rp.add
func.func @main(%x: tensor<4xf32>) -> tensor<f32> {
  %init = call @outside(%x) : (tensor<4xf32>) -> tensor<f32>
  %0 = rp.reduce(%x init: %init) across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
   reducer(%a: tensor<f32>, %b: tensor<f32>) {
    %1 = func.call @plus(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    rp.return %1 : tensor<f32>
  }
  return %0 : tensor<f32>
}
