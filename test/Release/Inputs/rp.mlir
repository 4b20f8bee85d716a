module {
  func.func @main(%arg0: tensor<2x4xf32>) -> tensor<2x4xf32> {
    %0 = rp.constant dense<[[1.000000e-01, 2.000000e-01, 3.000000e-01, 4.000000e-01], [1.500000e+00, -2.500000e+00, 3.500000e+00, 5.000000e-01], [7.000000e+00, 0.00999999977, -3.000000e+00, 2.000000e+00], [3.000000e-01, 3.000000e-01, 0.699999988, -0.899999976]]> : tensor<4x4xf32>
    %1 = rp.constant dense<0.000000e+00> : tensor<f32>
    %2 = rp.round %arg0, format = "f8E4M3FN+up" : tensor<2x4xf32>
    %3 = rp.dot %2, %0, precision = [HIGH, DEFAULT] {accumulate = "f16+stochastic"} : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
    %4 = rp.add %3, %arg0 : tensor<2x4xf32>
    %5 = rp.format "e5m6+down"
    %6 = rp.constant dense<0> : tensor<i32>
    %7:2 = rp.while(%arg1 = %6, %arg2 = %4) : tensor<i32>, tensor<2x4xf32> cond {
      %9 = rp.constant dense<3> : tensor<i32>
      %10 = rp.compare  LT, %arg1, %9 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %10 : tensor<i1>
    } do {
      %9 = rp.constant dense<1> : tensor<i32>
      %10 = rp.add %arg1, %9 : tensor<i32>
      %11 = rp.reduce(%arg2 init: %1) applies rp.add across dimensions = [1] : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
      %12 = rp.tanh %11 : tensor<2xf32>
      %13 = rp.broadcast_in_dim %12, dims = [0] : (tensor<2xf32>) -> tensor<2x4xf32>
      %14 = rp.subtract %arg2, %13 : tensor<2x4xf32>
      %15 = rp.round %14 (%5 : tensor<4x9xi64>) : tensor<2x4xf32>
      rp.return %10, %15 : tensor<i32>, tensor<2x4xf32>
    }
    %8 = rp.reduce_precision %7#1, format = e8m5 : tensor<2x4xf32>
    return %8 : tensor<2x4xf32>
  }
}

