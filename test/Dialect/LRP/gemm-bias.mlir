// RUN: rp-opt %s --split-input-file --verify-diagnostics | rp-opt --split-input-file | FileCheck %s

// CHECK: lrp.gemm_bias({{.*}}) {algorithm = 3 : i64, alpha = 2.000000e+00 : f64, alpha_imag = 5.000000e-01 : f64, batch_size = 2 : i64
!M = memref<2x4x4xcomplex<f32>>
func.func @lmhlo_attributes(%a: !M, %y: !M) {
  lrp.gemm_bias(%a, %a, %a, %y) {alpha = 2.0, alpha_imag = 0.5, beta = 1.0, batch_size = 2, algorithm = 3,
    dot_dimension_numbers = #rp.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0],
      lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>} : !M, !M, !M, !M
  return
}

// -----

// CHECK: rp.gemm_bias {{.*}}, algorithm = 3 {alpha
func.func @on_tensors(%a: tensor<f32>) -> tensor<f32> {
  %0 = rp.gemm_bias %a, %a, %a, contracting_dims = [] x [], algorithm = 3 {alpha = 2.0, beta = 1.0}
    : (tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @real(%a: memref<f32>, %y: memref<f32>) {
  // expected-error @+1 {{has an imaginary alpha, but a result of 'f32'}}
  lrp.gemm_bias(%a, %a, %a, %y) {alpha = 1.0, alpha_imag = 0.5, beta = 1.0, dot_dimension_numbers = #rp.dot<>}
    : memref<f32>, memref<f32>, memref<f32>, memref<f32>
  return
}

// -----

func.func @batches(%a: memref<f32>, %y: memref<f32>) {
  // expected-error @+1 {{has the batch_size 2, but its batching dimensions give 1}}
  lrp.gemm_bias(%a, %a, %a, %y) {alpha = 1.0, beta = 1.0, batch_size = 2, dot_dimension_numbers = #rp.dot<>}
    : memref<f32>, memref<f32>, memref<f32>, memref<f32>
  return
}
