// RUN: rp-opt %s --rp-inline --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=call --implicit-check-not=fusion --implicit-check-not=private

// CHECK: %[[A:.*]] = rp.negate %arg0
// CHECK-NEXT: %[[B:.*]] = rp.negate %[[A]]
// CHECK-NEXT: return %[[B]]
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = call @flip(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = call @flip(%0) : (tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
func.func private @flip(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = rp.fusion(%x) {
  ^bb0(%y: tensor<4xf32>):
    %1 = rp.negate %y : tensor<4xf32>
    rp.return %1 : tensor<4xf32>
  } : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @main() {
  // expected-error @+1 {{the call of 'main' is recursive}}
  call @main() : () -> ()
  return
}
