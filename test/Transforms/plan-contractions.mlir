// RUN: rp-opt %s --rp-plan-contractions | FileCheck %s --implicit-check-not='rp.dot %%' --implicit-check-not='precision ='
// RUN: rp-opt %s --rp-plan-contractions > %t && rp-opt %t --rp-plan-contractions | diff %t -
// RUN: not rp-opt %t --rp-accumulate=format=bf16 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: has a plan, and so cannot take 'accumulate'; choose the precision before --rp-plan-contractions
// RUN: not rp-translate --export-stablehlo %t 2>&1 | FileCheck %s --check-prefix=EXPORT
// EXPORT: has a plan, which cannot be exported

!M = tensor<64x64xf32>

// CHECK-LABEL: @arithmetic
func.func @arithmetic(%m: !M) -> (!M, !M, !M) {
  // CHECK: #rp.plan<method = packed, sum_type = f32, lhs = <"bf16">, lhs_pieces = 2, rhs = <"bf16">, depth = 2>
  %0 = rp.dot %m, %m, precision = [HIGH, DEFAULT] : (!M, !M) -> !M
  // CHECK: #rp.plan<method = direct, sum_type = f32, accumulate = #rp.format<"bf16+stochastic">>
  %1 = rp.dot %m, %m {accumulate = "bf16+stochastic"} : (!M, !M) -> !M
  // CHECK: #rp.plan<method = packed, sum_type = f32, accumulate = #rp.tensor_core<"h100", operands = "f16" by "f16">>
  %2 = rp.dot %m, %m {accumulate = #rp.tensor_core<"h100", operands = "f16" by "f16">} : (!M, !M) -> !M
  return %0, %1, %2 : !M, !M, !M
}

// CHECK-LABEL: @methods
func.func @methods(%m: !M, %v: tensor<64xf32>, %i: tensor<2x2xi8>, %z: tensor<8x8xcomplex<f32>>)
    -> (!M, tensor<f32>, tensor<2x2xi8>, tensor<8x8xcomplex<f32>>) {
  // CHECK: #rp.plan<method = gemm, sum_type = f32>
  %0 = rp.dot %m, %m : (!M, !M) -> !M
  // CHECK: #rp.plan<method = reduction, sum_type = f32>
  %1 = rp.dot %v, %v : (tensor<64xf32>, tensor<64xf32>) -> tensor<f32>
  // CHECK: #rp.plan<method = direct, sum_type = i32>
  %2 = rp.dot %i, %i : (tensor<2x2xi8>, tensor<2x2xi8>) -> tensor<2x2xi8>
  // CHECK: #rp.plan<method = real_parts, sum_type = complex<f32>>
  %3 = rp.dot %z, %z : (tensor<8x8xcomplex<f32>>, tensor<8x8xcomplex<f32>>) -> tensor<8x8xcomplex<f32>>
  return %0, %1, %2, %3 : !M, tensor<f32>, tensor<2x2xi8>, tensor<8x8xcomplex<f32>>
}
