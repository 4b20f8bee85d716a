// RUN: rp-opt %s --rp-to-linalg --split-input-file --verify-diagnostics | mlir-opt --split-input-file | FileCheck %s

// A narrow sum is decoded, added in f32, and rounded on its bits.
// CHECK-LABEL: @elementwise
// CHECK: tensor.dim %arg0
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 : tensor<?x4xbf16>, tensor<2x?xbf16>)
// CHECK: arith.addf {{.*}} : f32
// CHECK-NOT: arith.truncf
// CHECK: arith.bitcast {{.*}} : i16 to bf16
func.func @elementwise(%x: tensor<?x4xbf16>, %y: tensor<2x?xbf16>) -> tensor<?x4xbf16> {
  %0 = rp.add %x, %y : (tensor<?x4xbf16>, tensor<2x?xbf16>) -> tensor<?x4xbf16>
  return %0 : tensor<?x4xbf16>
}

// CHECK-LABEL: @loop
// CHECK: scf.while
// CHECK: tensor.extract_slice %{{.*}}[1] [2] [2]
// CHECK: tensor.insert_slice
func.func @loop(%x: tensor<4xf32>, %i: tensor<i32>, %p: tensor<i1>) -> tensor<4xf32> {
  %0 = rp.while(%y = %x) : tensor<4xf32> cond {
    rp.return %p : tensor<i1>
  } do {
    %1 = rp.slice %y [1:4:2] : (tensor<4xf32>) -> tensor<2xf32>
    %2 = rp.dynamic_update_slice %y, %1, %i : (tensor<4xf32>, tensor<2xf32>, tensor<i32>) -> tensor<4xf32>
    rp.return %2 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

func.func @collective() -> tensor<ui32> {
  // expected-error @+1 {{has no counterpart in upstream's dialects}}
  %0 = rp.replica_id : tensor<ui32>
  return %0 : tensor<ui32>
}
