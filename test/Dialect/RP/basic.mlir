// RUN: rp-opt %s | rp-opt | FileCheck %s
// RUN: rp-opt %s --mlir-print-op-generic | rp-opt | FileCheck %s

// CHECK-LABEL: @elementwise
func.func @elementwise(%x: tensor<4xf32>, %p: tensor<i1>, %n: tensor<i64>) {
  // CHECK: rp.add %arg0, %arg0 : tensor<4xf32>
  %0 = rp.add %x, %x : tensor<4xf32>
  // CHECK: rp.erf %arg0 : tensor<4xf32>
  %1 = rp.erf %x : tensor<4xf32> -> tensor<4xf32>
  // CHECK: rp.select %arg1, %arg0, %arg0 : tensor<i1>, tensor<4xf32>
  %2 = rp.select %p, %x, %x : tensor<i1>, tensor<4xf32>
  // CHECK: rp.complex {{.*}} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xcomplex<f32>>
  %3 = rp.complex %x, %x : tensor<4xcomplex<f32>>
  // CHECK: rp.compare LT, %arg0, %arg0, TOTALORDER
  %4 = rp.compare LT, %x, %x, TOTALORDER : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  // CHECK: rp.reduce_precision %arg0, format = e5m10 : tensor<4xf32>
  %5 = rp.reduce_precision %x, format = e5m10 : tensor<4xf32>
  // CHECK: rp.round %arg0, format = "f8E4M3FN+up+bias=3" : tensor<4xf32>
  %6 = rp.round %x, format = F8e4m3fn+bias=3+up : tensor<4xf32>
  // CHECK: %[[F:.*]] = rp.format "bf16+stochastic"
  // CHECK: rp.round %arg0 (%[[F]], %arg2 : tensor<4x9xi64>, tensor<i64>) {site = 3 : i64}
  %f = rp.format "bf16+stochastic"
  %7 = rp.round %x (%f, %n : tensor<4x9xi64>, tensor<i64>) {site = 3} : tensor<4xf32>
  return
}

// CHECK-LABEL: @shapes
func.func @shapes(%x: tensor<4x6xf32>, %s: tensor<f32>, %i: tensor<i32>) {
  // CHECK: rp.slice %arg0 [1:3, 0:6:2]
  %0 = rp.slice %x [1:3, 0:6:2] : (tensor<4x6xf32>) -> tensor<2x3xf32>
  // CHECK: rp.pad %arg0, %arg1, low = [-1, 0], high = [0, 1], interior = [1, 0]
  %1 = rp.pad %x, %s, low = [-1, 0], high = [0, 1], interior = [1, 0] : (tensor<4x6xf32>, tensor<f32>) -> tensor<6x7xf32>
  // CHECK: rp.dynamic_slice %arg0, %arg2, %arg2, sizes = [1, 2]
  %2 = rp.dynamic_slice %x, %i, %i, sizes = [1, 2] : (tensor<4x6xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>
  // CHECK: rp.concatenate %arg0, %arg0, dim = 1
  %3 = rp.concatenate %x, %x, dim = 1 : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x12xf32>
  return
}

// CHECK-LABEL: @contractions
func.func @contractions(%a: tensor<2x4x4xf32>, %m: tensor<4x4xf32>) {
  // CHECK: batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [HIGH, DEFAULT] :
  %0 = rp.dot_general %a, %a, batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [HIGH, DEFAULT]
      : (tensor<2x4x4xf32>, tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
  // CHECK: rp.dot %arg1, %arg1, precision = [] {accumulate = "f16"}
  %1 = rp.dot %m, %m, precision = [] {accumulate = "f16"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK: algorithm = <lhs_precision_type = tf32, {{.*}} num_primitive_operations = 3, allow_imprecise_accumulation = false>
  %2 = rp.dot %m, %m, algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32,
      lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false>
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK: dim_numbers = [b, 0, f]x[o, i, 0]->[f, 0, b], window = {stride = [2], pad = {{\[\[}}-1, 3]], reverse = [true]}
  // CHECK-SAME: precision_config = [#rp<precision HIGHEST>, #rp<precision HIGH>]
  %3 = rp.convolution(%a, %a) dim_numbers = [b, 0, f]x[o, i, 0]->[f, 0, b], window = {stride = [2], pad = [[-1, 3]], reverse = [1]}
      {precision_config = [#rp<precision HIGHEST>, #rp<precision HIGH>]} : (tensor<2x4x4xf32>, tensor<2x4x4xf32>) -> tensor<2x2x2xf32>
  return
}

// CHECK-LABEL: @regions
func.func @regions(%x: tensor<4xf32>, %s: tensor<f32>, %p: tensor<i1>) {
  // CHECK: rp.reduce(%arg0 init: %arg1) applies rp.add across dimensions = [0]
  %0 = rp.reduce(%x init: %s) applies rp.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  // CHECK: reducer(%[[A:.*]]: tensor<f32>, %[[B:.*]]: tensor<f32>)
  // CHECK-NEXT: rp.subtract %[[B]], %[[A]]
  %1 = rp.reduce(%x init: %s) across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
    reducer(%a: tensor<f32>, %b: tensor<f32>) {
      %d = rp.subtract %b, %a : tensor<f32>
      rp.return %d : tensor<f32>
    }
  // CHECK: rp.while(%[[GO:.*]] = %arg2) : tensor<i1> cond {
  // CHECK-NEXT: rp.return %[[GO]]
  // CHECK: rp.not %[[GO]]
  %2 = rp.while(%go = %p) : tensor<i1> cond {
    rp.return %go : tensor<i1>
  } do {
    %stop = rp.not %go : tensor<i1>
    rp.return %stop : tensor<i1>
  }
  return
}
