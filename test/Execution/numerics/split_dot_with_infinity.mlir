// RUN: rp-run %s
// RUN: rp-run %s --optimize=false
// The zero low piece of 2 must not turn 2 * inf into a NaN.
func.func @main() {
  %a0 = stablehlo.constant dense<[[2.0, 1.0]]> : tensor<1x2xf32>
  %a = stablehlo.optimization_barrier %a0 : tensor<1x2xf32>
  %b0 = stablehlo.constant dense<[[0x7F800000], [1.0]]> : tensor<2x1xf32>
  %b = stablehlo.optimization_barrier %b0 : tensor<2x1xf32>
  %got = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false> : (tensor<1x2xf32>, tensor<2x1xf32>) -> tensor<1x1xf32>
  %want = stablehlo.constant dense<0x7F800000> : tensor<1x1xf32>
  stablehlo.custom_call @check.expect_eq(%got, %want) {has_side_effect = true} : (tensor<1x1xf32>, tensor<1x1xf32>) -> ()
  return
}
