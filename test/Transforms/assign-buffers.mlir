// RUN: rp-opt %s --rp-to-lrp --lrp-assign-buffers | rp-opt | FileCheck %s --implicit-check-not=memref.alloc

// Of three temporaries only two are ever alive together.
// CHECK: memref.global "private" constant @[[WEIGHTS:.*]] : memref<2xf32>
// CHECK: func.func @main({{.*}}%[[ARENA:arg.]]: memref<128xi8> {lrp.arena})
// CHECK: memref.get_global @[[WEIGHTS]]
// CHECK-COUNT-3: memref.view %[[ARENA]]
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %w = rp.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %0 = rp.add %x, %w : tensor<2xf32>
  %1 = rp.sine %0 : tensor<2xf32>
  %2 = rp.sine %1 : tensor<2xf32>
  %3 = rp.sine %2 : tensor<2xf32>
  return %3 : tensor<2xf32>
}
