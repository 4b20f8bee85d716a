// RUN: rp-opt %s --rp-mark-inside | FileCheck %s --implicit-check-not=rp.user_op

// CHECK-LABEL: @steps
func.func @steps(%x: tensor<8xf32>) -> tensor<8xf32> {
  // CHECK: rp.negate %{{.*}} {rp.inside} :
  %0 = rp.negate %x {rp.user_op = 1} : tensor<8xf32>
  // CHECK: rp.exponential %{{[0-9]+}} :
  %1 = rp.exponential %0 {rp.user_op = 1} : tensor<8xf32>
  // CHECK: rp.tanh %{{[0-9]+}} :
  %2 = rp.tanh %1 {rp.user_op = 2} : tensor<8xf32>
  return %2 : tensor<8xf32>
}

// The reshape computes nothing, so the user sees the elements of its operand.
// CHECK-LABEL: @moves
func.func @moves(%x: tensor<8xf32>) -> tensor<2x4xf32> {
  // CHECK: rp.negate %{{.*}} {rp.inside} :
  %0 = rp.negate %x {rp.user_op = 1} : tensor<8xf32>
  // CHECK: rp.exponential %{{[0-9]+}} :
  %1 = rp.exponential %0 {rp.user_op = 1} : tensor<8xf32>
  // CHECK: rp.reshape %{{[0-9]+}} :
  %2 = rp.reshape %1 {rp.user_op = 1} : (tensor<8xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// Neither a result without a name nor a check shows a value to the user.
// CHECK-LABEL: @hidden
func.func @hidden(%x: tensor<8xf32>) -> (tensor<8xf32> {rp.name = ""}) {
  // CHECK: rp.negate %{{.*}} {rp.inside} :
  %0 = rp.negate %x {rp.user_op = 1} : tensor<8xf32>
  // CHECK: rp.custom_call @check.expect_eq(%{{.*}}, %{{.*}}) :
  rp.custom_call @check.expect_eq(%0, %x) : (tensor<8xf32>, tensor<8xf32>) -> ()
  return %0 : tensor<8xf32>
}
