// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// 257 is 256 in bf16, so one bf16 product gives 256 * 3 + 1.
func.func @main() {
  %a0 = stablehlo.constant dense<[[257.0, 1.0]]> : tensor<1x2xf32>
  %a = stablehlo.optimization_barrier %a0 : tensor<1x2xf32>
  %b0 = stablehlo.constant dense<[[3.0], [1.0]]> : tensor<2x1xf32>
  %b = stablehlo.optimization_barrier %b0 : tensor<2x1xf32>
  %got = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false> : (tensor<1x2xf32>, tensor<2x1xf32>) -> tensor<1x1xf32>
  %want = stablehlo.constant dense<769.0> : tensor<1x1xf32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<1x1xf32>, tensor<1x1xf32>) -> ()
  return
}
