"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x4xf32>) -> tensor<2x4xf32>, sym_name = "main"}> ({
  ^bb0(%arg0: tensor<2x4xf32>):
    %0 = "rp.constant"() <{value = dense<[[1.000000e-01, 2.000000e-01, 3.000000e-01, 4.000000e-01], [1.500000e+00, -2.500000e+00, 3.500000e+00, 5.000000e-01], [7.000000e+00, 0.00999999977, -3.000000e+00, 2.000000e+00], [3.000000e-01, 3.000000e-01, 0.699999988, -0.899999976]]> : tensor<4x4xf32>}> : () -> tensor<4x4xf32>
    %1 = "rp.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %2 = "rp.round"(%arg0) <{format = "f8E4M3FN+up"}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %3 = "rp.dot"(%2, %0) <{accumulate = "f16+stochastic", precision_config = [#rp<precision HIGH>, #rp<precision DEFAULT>]}> : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
    %4 = "rp.add"(%3, %arg0) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
    %5 = "rp.format"() <{format = "e5m6+down"}> : () -> tensor<4x9xi64>
    %6 = "rp.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %7:2 = "rp.while"(%6, %4) ({
    ^bb0(%arg5: tensor<i32>, %arg6: tensor<2x4xf32>):
      %17 = "rp.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
      %18 = "rp.compare"(%arg5, %17) <{comparison_direction = #rp<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      "rp.return"(%18) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg1: tensor<i32>, %arg2: tensor<2x4xf32>):
      %9 = "rp.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
      %10 = "rp.add"(%arg1, %9) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      %11 = "rp.reduce"(%arg2, %1) <{dimensions = array<i64: 1>}> ({
      ^bb0(%arg3: tensor<f32>, %arg4: tensor<f32>):
        %16 = "rp.add"(%arg3, %arg4) : (tensor<f32>, tensor<f32>) -> tensor<f32>
        "rp.return"(%16) : (tensor<f32>) -> ()
      }) : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
      %12 = "rp.tanh"(%11) : (tensor<2xf32>) -> tensor<2xf32>
      %13 = "rp.broadcast_in_dim"(%12) <{broadcast_dimensions = array<i64: 0>}> : (tensor<2xf32>) -> tensor<2x4xf32>
      %14 = "rp.subtract"(%arg2, %13) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
      %15 = "rp.round"(%14, %5) : (tensor<2x4xf32>, tensor<4x9xi64>) -> tensor<2x4xf32>
      "rp.return"(%10, %15) : (tensor<i32>, tensor<2x4xf32>) -> ()
    }) : (tensor<i32>, tensor<2x4xf32>) -> (tensor<i32>, tensor<2x4xf32>)
    %8 = "rp.reduce_precision"(%7#1) <{exponent_bits = 8 : i32, mantissa_bits = 5 : i32}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
    "func.return"(%8) : (tensor<2x4xf32>) -> ()
  }) : () -> ()
}) : () -> ()

