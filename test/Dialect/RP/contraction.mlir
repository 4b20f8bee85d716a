// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @dot_general(%arg0: tensor<2x2xf32>) -> tensor<2xf32> {
    %0 = rp.dot_general %arg0, %arg0, batching_dims = [0] x [0], contracting_dims = [1] x [1] : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2xf32>
    return %0 : tensor<2xf32>
  }
  func.func @dot(%arg0: tensor<2xf32>, %arg1: tensor<2xf32>) -> tensor<f32> {
    %0 = rp.dot %arg0, %arg1, precision = [DEFAULT, DEFAULT] : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
    return %0 : tensor<f32>
  }
  func.func @convolution(%arg0: tensor<1x1x3xf32>, %arg1: tensor<1x1x2xf32>) -> tensor<1x1x3xf32> {
    %0 = rp.convolution(%arg0, %arg1) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[1, 0]]} : (tensor<1x1x3xf32>, tensor<1x1x2xf32>) -> tensor<1x1x3xf32>
    return %0 : tensor<1x1x3xf32>
  }
  func.func @attention(%arg0: tensor<3x2xf32>, %arg1: tensor<3x3xi1>) -> tensor<3x2xf32> {
    %0 = rp.attention %arg0, %arg0, %arg0, %arg1 {causal, soft_cap = 2.000000e+00 : f64} : (tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x3xi1>) -> tensor<3x2xf32>
    return %0 : tensor<3x2xf32>
  }
  func.func @gemm_bias(%arg0: tensor<2x2xf32>, %arg1: tensor<2xf32>) -> tensor<2x2xf32> {
    %0 = rp.gemm_bias %arg0, %arg0, %arg1, contracting_dims = [1] x [0] {alpha = 2.000000e+00 : f64, beta = 1.000000e+00 : f64} : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
    return %0 : tensor<2x2xf32>
  }
}
