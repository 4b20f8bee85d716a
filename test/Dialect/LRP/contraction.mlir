// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @dot_general(%arg0: memref<2x2xf32>, %arg1: memref<2xf32>) {
    lrp.dot_general(%arg0, %arg0, %arg1) {dot_dimension_numbers = #rp.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>} : memref<2x2xf32>, memref<2x2xf32>, memref<2xf32>
    return
  }
  func.func @dot(%arg0: memref<2xf32>, %arg1: memref<2xf32>, %arg2: memref<f32>) {
    lrp.dot(%arg0, %arg1, %arg2) {precision_config = [#rp<precision DEFAULT>, #rp<precision DEFAULT>]} : memref<2xf32>, memref<2xf32>, memref<f32>
    return
  }
  func.func @convolution(%arg0: memref<1x1x3xf32>, %arg1: memref<1x1x2xf32>, %arg2: memref<1x1x3xf32>) {
    lrp.convolution(%arg0, %arg1, %arg2) {dimension_numbers = #rp.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>, padding = dense<[[1, 0]]> : tensor<1x2xi64>} : memref<1x1x3xf32>, memref<1x1x2xf32>, memref<1x1x3xf32>
    return
  }
  func.func @attention(%arg0: memref<3x2xf32>, %arg1: memref<3x2xf32>) {
    lrp.attention(%arg0, %arg0, %arg0, %arg1) {causal} : memref<3x2xf32>, memref<3x2xf32>, memref<3x2xf32>, memref<3x2xf32>
    return
  }
  func.func @gemm_bias(%arg0: memref<2x2xf32>, %arg1: memref<2xf32>, %arg2: memref<2x2xf32>) {
    lrp.gemm_bias(%arg0, %arg0, %arg1, %arg2) {alpha = 2.000000e+00 : f64, beta = 1.000000e+00 : f64, dot_dimension_numbers = #rp.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>} : memref<2x2xf32>, memref<2x2xf32>, memref<2xf32>, memref<2x2xf32>
    return
  }
}
