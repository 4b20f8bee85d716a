"builtin.module"() ({
  "memref.global"() <{constant, initial_value = dense<[[17, 4, 947912704, 130, 0, 0, 1199439872, 2139095040, 1], [17, 4, 0, 0, 0, 947912704, 1199439872, 2139095040, 1], [17, 4, 0, 0, 0, 947912704, 1199439872, 2139095040, 1], [46, 4, 0, 0, 0, 4544132024016830464, 4679169644093767680, 9218868437227405312, 1]]> : tensor<4x9xi64>, sym_name = "constant", sym_visibility = "private", type = memref<4x9xi64>}> : () -> ()
  "memref.global"() <{constant, initial_value = dense<[[1.000000e-01, 2.000000e-01, 3.000000e-01, 4.000000e-01], [1.500000e+00, -2.500000e+00, 3.500000e+00, 5.000000e-01], [7.000000e+00, 0.00999999977, -3.000000e+00, 2.000000e+00], [3.000000e-01, 3.000000e-01, 0.699999988, -0.899999976]]> : tensor<4x4xf32>, sym_name = "constant_0", sym_visibility = "private", type = memref<4x4xf32>}> : () -> ()
  "func.func"() <{arg_attrs = [{lrp.param = 0 : index}, {lrp.output = 0 : index}, {lrp.arena}], function_type = (memref<2x4xf32>, memref<2x4xf32>, memref<320xi8>) -> (), sym_name = "main"}> ({
  ^bb0(%arg0: memref<2x4xf32>, %arg1: memref<2x4xf32>, %arg2: memref<320xi8>):
    %0 = "memref.get_global"() <{name = @constant}> : () -> memref<4x9xi64>
    %1 = "arith.constant"() <{value = 0 : index}> : () -> index
    %2 = "memref.view"(%arg2, %1) : (memref<320xi8>, index) -> memref<i64>
    "lrp.constant"(%2) <{value = dense<0> : tensor<i64>}> : (memref<i64>) -> ()
    %3 = "arith.constant"() <{value = 64 : index}> : () -> index
    %4 = "memref.view"(%arg2, %3) : (memref<320xi8>, index) -> memref<i32>
    "lrp.constant"(%4) <{value = dense<0> : tensor<i32>}> : (memref<i32>) -> ()
    %5 = "memref.get_global"() <{name = @constant_0}> : () -> memref<4x4xf32>
    %6 = "arith.constant"() <{value = 128 : index}> : () -> index
    %7 = "memref.view"(%arg2, %6) : (memref<320xi8>, index) -> memref<2x4xf32>
    "lrp.round"(%arg0, %7) <{format = "f8E4M3FN+up"}> : (memref<2x4xf32>, memref<2x4xf32>) -> ()
    %8 = "arith.constant"() <{value = 192 : index}> : () -> index
    %9 = "memref.view"(%arg2, %8) : (memref<320xi8>, index) -> memref<2x4xf32>
    "lrp.gemm_bias"(%7, %5, %arg0, %9) <{accumulate = "f16+stochastic", alpha = 1.000000e+00 : f64, beta = 1.000000e+00 : f64, dot_dimension_numbers = #rp.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>, precision_config = [#rp<precision HIGH>, #rp<precision DEFAULT>], seed = 0 : i64, site = 0 : i64}> : (memref<2x4xf32>, memref<4x4xf32>, memref<2x4xf32>, memref<2x4xf32>) -> ()
    %10 = "arith.constant"() <{value = 128 : index}> : () -> index
    %11 = "memref.view"(%arg2, %10) : (memref<320xi8>, index) -> memref<i1>
    "lrp.while"(%11) ({
      "lrp.fusion"(%4, %11) ({
      ^bb0(%arg12: tensor<i32>):
        %25 = "rp.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
        %26 = "rp.compare"(%arg12, %25) <{comparison_direction = #rp<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
        "rp.return"(%26) : (tensor<i1>) -> ()
      }) : (memref<i32>, memref<i1>) -> ()
      "lrp.terminator"() : () -> ()
    }, {
      "lrp.fusion"(%4, %4) ({
      ^bb0(%arg11: tensor<i32>):
        %23 = "rp.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
        %24 = "rp.add"(%arg11, %23) : (tensor<i32>, tensor<i32>) -> tensor<i32>
        "rp.return"(%24) : (tensor<i32>) -> ()
      }) : (memref<i32>, memref<i32>) -> ()
      %12 = "arith.constant"() <{value = 256 : index}> : () -> index
      %13 = "memref.view"(%arg2, %12) : (memref<320xi8>, index) -> memref<2xf32>
      "lrp.fusion"(%9, %13) ({
      ^bb0(%arg8: tensor<2x4xf32>):
        %19 = "rp.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
        %20 = "rp.reduce"(%arg8, %19) <{dimensions = array<i64: 1>}> ({
        ^bb0(%arg9: tensor<f32>, %arg10: tensor<f32>):
          %22 = "rp.add"(%arg9, %arg10) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          "rp.return"(%22) : (tensor<f32>) -> ()
        }) : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
        %21 = "rp.tanh"(%20) : (tensor<2xf32>) -> tensor<2xf32>
        "rp.return"(%21) : (tensor<2xf32>) -> ()
      }) : (memref<2x4xf32>, memref<2xf32>) -> ()
      "lrp.fusion"(%13, %9, %0, %2, %9) ({
      ^bb0(%arg4: tensor<2xf32>, %arg5: tensor<2x4xf32>, %arg6: tensor<4x9xi64>, %arg7: tensor<i64>):
        %16 = "rp.broadcast_in_dim"(%arg4) <{broadcast_dimensions = array<i64: 0>}> : (tensor<2xf32>) -> tensor<2x4xf32>
        %17 = "rp.subtract"(%arg5, %16) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
        %18 = "rp.round"(%17, %arg6, %arg7) <{seed = 0 : i64, site = 1 : i64}> : (tensor<2x4xf32>, tensor<4x9xi64>, tensor<i64>) -> tensor<2x4xf32>
        "rp.return"(%18) : (tensor<2x4xf32>) -> ()
      }) : (memref<2xf32>, memref<2x4xf32>, memref<4x9xi64>, memref<i64>, memref<2x4xf32>) -> ()
      "lrp.fusion"(%2, %2) ({
      ^bb0(%arg3: tensor<i64>):
        %14 = "rp.constant"() <{value = dense<1> : tensor<i64>}> : () -> tensor<i64>
        %15 = "rp.add"(%arg3, %14) : (tensor<i64>, tensor<i64>) -> tensor<i64>
        "rp.return"(%15) : (tensor<i64>) -> ()
      }) : (memref<i64>, memref<i64>) -> ()
      "lrp.terminator"() : () -> ()
    }) : (memref<i1>) -> ()
    "lrp.reduce_precision"(%9, %arg1) <{exponent_bits = 8 : i32, mantissa_bits = 5 : i32}> : (memref<2x4xf32>, memref<2x4xf32>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

