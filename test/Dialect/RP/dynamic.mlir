// RUN: rp-opt %s | rp-opt --canonicalize | FileCheck %s
// Passes either leave these ops alone, or refuse them.
// RUN: rp-opt %s --rp-round='format=bf16 at=all,existing' --rp-accumulate=format=f16 --rp-seed-roundings --rp-simplify --rp-fuse \
// RUN:   --rp-graph=output=/dev/null --rp-to-linalg | mlir-opt -o /dev/null
// RUN: not rp-opt %s --rp-cost 2>&1 | FileCheck %s --check-prefix=STATIC
// RUN: not rp-opt %s --rp-expand-precision 2>&1 | FileCheck %s --check-prefix=STATIC
// RUN: not rp-opt %s --one-shot-bufferize 2>&1 | FileCheck %s --check-prefix=STATIC
// RUN: not rp-opt %s --rp-to-lrp 2>&1 | FileCheck %s --check-prefix=STATIC
// STATIC: error: {{.*}} tensors of static shape

// CHECK-LABEL: @tensors
func.func @tensors(%x: tensor<?x3xf32>, %y: tensor<2x?xf32>, %w: tensor<?x3x5xf32>, %low: tensor<f32>)
    -> (tensor<2x5xf32>, tensor<?x3xi32>, tensor<?x3x?xf32>) {
  // CHECK: rp.add %arg0, %arg1 : (tensor<?x3xf32>, tensor<2x?xf32>) -> tensor<2x3xf32>
  %0 = rp.add %x, %y : (tensor<?x3xf32>, tensor<2x?xf32>) -> tensor<2x3xf32>
  // CHECK: rp.compare {{.*}} -> tensor<?x3xi1>
  %1 = rp.compare LT, %x, %0 : (tensor<?x3xf32>, tensor<2x3xf32>) -> tensor<?x3xi1>
  // CHECK: rp.select {{.*}} : (tensor<?x3xi1>, tensor<?x3xf32>, tensor<2x3xf32>) -> tensor<?x3xf32>
  %2 = rp.select %1, %x, %0 : (tensor<?x3xi1>, tensor<?x3xf32>, tensor<2x3xf32>) -> tensor<?x3xf32>
  %3 = rp.clamp %low, %2, %x : (tensor<f32>, tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  %4 = rp.bitcast_convert %3 : (tensor<?x3xf32>) -> tensor<?x3xi32>
  // CHECK: rp.dot_general {{.*}} -> tensor<2x5xf32>
  %5 = rp.dot_general %0, %w, batching_dims = [0] x [0], contracting_dims = [1] x [1], precision = [HIGH, HIGH]
      : (tensor<2x3xf32>, tensor<?x3x5xf32>) -> tensor<2x5xf32>
  // CHECK: rp.convolution{{.*}} -> tensor<?x3x?xf32>
  %6 = rp.convolution(%w, %w) dim_numbers = [0, b, f]x[0, o, i]->[0, b, f], window = {}
      : (tensor<?x3x5xf32>, tensor<?x3x5xf32>) -> tensor<?x3x?xf32>
  return %5, %4, %6 : tensor<2x5xf32>, tensor<?x3xi32>, tensor<?x3x?xf32>
}

// CHECK-LABEL: @roundings
// CHECK-DAG: arith.constant 1.125000e+00 : f32
// CHECK-DAG: arith.constant dense<1.000000e+00> : vector<2xf16>
// CHECK: rp.round %arg0, format = "bf16" : tensor<*xf32>
func.func @roundings(%x: tensor<*xf32>) -> (f32, vector<2xf16>, tensor<*xf32>) {
  %s = arith.constant 1.1 : f32
  %v = arith.constant dense<1.1> : vector<2xf16>
  %0 = rp.round %s, format = f8E4M3FN : f32
  %1 = rp.reduce_precision %v, format = e5m2 : vector<2xf16>
  %2 = rp.round %x, format = bf16 : tensor<*xf32>
  return %0, %1, %2 : f32, vector<2xf16>, tensor<*xf32>
}
