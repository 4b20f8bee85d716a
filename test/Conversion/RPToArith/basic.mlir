// RUN: rp-opt %s --pass-pipeline='builtin.module(func.func(rp-to-arith))' --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @in_place
// CHECK: affine.for
// CHECK: arith.bitcast %{{.*}} : f32 to i32
// CHECK: arith.bitcast %{{.*}} : i32 to f32
// CHECK-NEXT: affine.store
// CHECK: vector.shape_cast %arg1 : vector<2x4xf16> to vector<8xf16>
// CHECK: linalg.generic {{.*}} ins(%arg2 : tensor<?xf32>)
// CHECK: rp.negate
func.func @in_place(%m: memref<4xf32>, %v: vector<2x4xf16>, %t: tensor<?xf32>) -> (vector<2x4xf16>, tensor<?xf32>) {
  affine.for %i = 0 to 4 {
    %x = affine.load %m[%i] : memref<4xf32>
    %y = rp.reduce_precision %x, format = e5m2 : f32
    affine.store %y, %m[%i] : memref<4xf32>
  }
  %0 = rp.round %v, format = f8E5M2 : vector<2x4xf16>
  %1 = rp.round %t, format = bf16 : tensor<?xf32>
  %2 = rp.negate %1 : tensor<?xf32>
  return %0, %2 : vector<2x4xf16>, tensor<?xf32>
}

// -----

func.func @block(%x: vector<32xf32>) -> vector<32xf32> {
  // expected-error @+1 {{has a block format, which is not elementwise}}
  %0 = rp.round %x, format = mxfp4 : vector<32xf32>
  return %0 : vector<32xf32>
}

// -----

func.func @stochastic(%x: f32) -> f32 {
  // expected-error @+1 {{needs --rp-to-arith to run on its module}}
  %0 = rp.round %x, format = "bf16+stochastic" : f32
  return %0 : f32
}
