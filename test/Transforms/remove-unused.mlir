// RUN: rp-opt %s --rp-remove-unused | FileCheck %s
// RUN: rp-opt %s --rp-remove-unused=keep-arguments=1 | FileCheck %s --check-prefix=KEPT
// RUN: not rp-opt %s --rp-remove-unused=keep-arguments=3 2>&1 | FileCheck %s --check-prefix=RANGE

// CHECK: @main(%[[X:[^:]*]]: tensor<8xf32>, %[[Z:[^:]*]]: tensor<2xf32>)
// CHECK-NEXT: %[[CHECKED:.*]] = rp.negate %[[Z]]
// CHECK-NEXT: rp.custom_call @check.expect_eq(%[[CHECKED]], %[[Z]])
// CHECK-NEXT: call @first(%[[X]], %[[X]])
// KEPT: @main(%{{.*}}: tensor<8xf32>, %{{.*}}: tensor<4xf32>, %{{.*}}: tensor<2xf32>)
// RANGE: has no argument 3 to keep
func.func @main(%x: tensor<8xf32>, %y: tensor<4xf32>, %z: tensor<2xf32>) -> tensor<8xf32> {
  %0 = rp.tanh %y : tensor<4xf32>
  %1 = rp.round %0, format = "bf16+stochastic" : tensor<4xf32>
  %2 = rp.negate %z : tensor<2xf32>
  rp.custom_call @check.expect_eq(%2, %z) : (tensor<2xf32>, tensor<2xf32>) -> ()
  %3 = call @first(%x, %x) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %3 : tensor<8xf32>
}

// CHECK: @first(%{{.*}}: tensor<8xf32>, %{{.*}}: tensor<8xf32>)
func.func private @first(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  return %x : tensor<8xf32>
}
