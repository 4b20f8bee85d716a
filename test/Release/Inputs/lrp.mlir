module {
  memref.global "private" constant @constant : memref<4x9xi64> = dense<[[17, 4, 947912704, 130, 0, 0, 1199439872, 2139095040, 1], [17, 4, 0, 0, 0, 947912704, 1199439872, 2139095040, 1], [17, 4, 0, 0, 0, 947912704, 1199439872, 2139095040, 1], [46, 4, 0, 0, 0, 4544132024016830464, 4679169644093767680, 9218868437227405312, 1]]>
  memref.global "private" constant @constant_0 : memref<4x4xf32> = dense<[[1.000000e-01, 2.000000e-01, 3.000000e-01, 4.000000e-01], [1.500000e+00, -2.500000e+00, 3.500000e+00, 5.000000e-01], [7.000000e+00, 0.00999999977, -3.000000e+00, 2.000000e+00], [3.000000e-01, 3.000000e-01, 0.699999988, -0.899999976]]>
  func.func @main(%arg0: memref<2x4xf32> {lrp.param = 0 : index}, %arg1: memref<2x4xf32> {lrp.output = 0 : index}, %arg2: memref<320xi8> {lrp.arena}) {
    %0 = memref.get_global @constant : memref<4x9xi64>
    %c0 = arith.constant 0 : index
    %view = memref.view %arg2[%c0][] : memref<320xi8> to memref<i64>
    lrp.constant(%view) {value = dense<0> : tensor<i64>} : memref<i64>
    %c64 = arith.constant 64 : index
    %view_0 = memref.view %arg2[%c64][] : memref<320xi8> to memref<i32>
    lrp.constant(%view_0) {value = dense<0> : tensor<i32>} : memref<i32>
    %1 = memref.get_global @constant_0 : memref<4x4xf32>
    %c128 = arith.constant 128 : index
    %view_1 = memref.view %arg2[%c128][] : memref<320xi8> to memref<2x4xf32>
    lrp.round(%arg0, %view_1) {format = "f8E4M3FN+up"} : memref<2x4xf32>, memref<2x4xf32>
    %c192 = arith.constant 192 : index
    %view_2 = memref.view %arg2[%c192][] : memref<320xi8> to memref<2x4xf32>
    lrp.gemm_bias(%view_1, %1, %arg0, %view_2) {accumulate = "f16+stochastic", alpha = 1.000000e+00 : f64, beta = 1.000000e+00 : f64, dot_dimension_numbers = #rp.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>, precision_config = [#rp<precision HIGH>, #rp<precision DEFAULT>], seed = 0 : i64, site = 0 : i64} : memref<2x4xf32>, memref<4x4xf32>, memref<2x4xf32>, memref<2x4xf32>
    %c128_3 = arith.constant 128 : index
    %view_4 = memref.view %arg2[%c128_3][] : memref<320xi8> to memref<i1>
    lrp.while(%view_4) {
      lrp.fusion(%view_0, %view_4) {
      ^bb0(%arg3: tensor<i32>):
        %2 = rp.constant dense<3> : tensor<i32>
        %3 = rp.compare  LT, %arg3, %2 : (tensor<i32>, tensor<i32>) -> tensor<i1>
        rp.return %3 : tensor<i1>
      } : memref<i32>, memref<i1>
    }, {
      lrp.fusion(%view_0, %view_0) {
      ^bb0(%arg3: tensor<i32>):
        %2 = rp.constant dense<1> : tensor<i32>
        %3 = rp.add %arg3, %2 : tensor<i32>
        rp.return %3 : tensor<i32>
      } : memref<i32>, memref<i32>
      %c256 = arith.constant 256 : index
      %view_5 = memref.view %arg2[%c256][] : memref<320xi8> to memref<2xf32>
      lrp.fusion(%view_2, %view_5) {
      ^bb0(%arg3: tensor<2x4xf32>):
        %2 = rp.constant dense<0.000000e+00> : tensor<f32>
        %3 = rp.reduce(%arg3 init: %2) applies rp.add across dimensions = [1] : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
        %4 = rp.tanh %3 : tensor<2xf32>
        rp.return %4 : tensor<2xf32>
      } : memref<2x4xf32>, memref<2xf32>
      lrp.fusion(%view_5, %view_2, %0, %view, %view_2) {
      ^bb0(%arg3: tensor<2xf32>, %arg4: tensor<2x4xf32>, %arg5: tensor<4x9xi64>, %arg6: tensor<i64>):
        %2 = rp.broadcast_in_dim %arg3, dims = [0] : (tensor<2xf32>) -> tensor<2x4xf32>
        %3 = rp.subtract %arg4, %2 : tensor<2x4xf32>
        %4 = rp.round %3 (%arg5, %arg6 : tensor<4x9xi64>, tensor<i64>) {seed = 0 : i64, site = 1 : i64} : tensor<2x4xf32>
        rp.return %4 : tensor<2x4xf32>
      } : memref<2xf32>, memref<2x4xf32>, memref<4x9xi64>, memref<i64>, memref<2x4xf32>
      lrp.fusion(%view, %view) {
      ^bb0(%arg3: tensor<i64>):
        %2 = rp.constant dense<1> : tensor<i64>
        %3 = rp.add %arg3, %2 : tensor<i64>
        rp.return %3 : tensor<i64>
      } : memref<i64>, memref<i64>
    } : memref<i1>
    lrp.reduce_precision(%view_2, %arg1) {exponent_bits = 8 : i32, mantissa_bits = 5 : i32} : memref<2x4xf32>, memref<2x4xf32>
    return
  }
}

