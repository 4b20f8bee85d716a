// Passes leave calls, unused functions and other dialects' ops as they are.
// RUN: rp-opt %s --rp-round=format=bf16 | FileCheck %s --check-prefixes=CHECK,ROUND
// RUN: rp-opt %s --rp-cost | rp-opt | FileCheck %s --check-prefixes=CHECK,COST

!T = tensor<4xf32>

// CHECK: func.func private @outside
func.func private @outside(!T) -> !T

// CHECK: func.func private @unused
// ROUND-NOT: rp.round
func.func private @unused(%x: !T) -> !T {
  %0 = rp.negate %x : !T
  return %0 : !T
}

// CHECK: func.func private @square
// ROUND-NEXT: %[[SQUARE:.*]] = rp.multiply %arg0, %arg0
// ROUND-NEXT: rp.round %[[SQUARE]]
func.func private @square(%x: !T) -> !T {
  %0 = rp.multiply %x, %x : !T
  return %0 : !T
}

// CHECK: func.func @main
// COST-SAME: flops = 8
// ROUND-NEXT: rp.round %arg0
// CHECK: call @square(
// COST-SAME: flops = 4
// CHECK: scf.if
// CHECK-NEXT: call @square(
// CHECK: call @outside
// CHECK: constant @unused
// ROUND-NOT: rp.round
func.func @main(%x: !T, %p: i1) -> (!T, (!T) -> !T) {
  %0 = call @square(%x) : (!T) -> !T
  %1 = scf.if %p -> !T {
    %2 = func.call @square(%0) : (!T) -> !T
    scf.yield %2 : !T
  } else {
    scf.yield %0 : !T
  }
  %3 = call @outside(%1) : (!T) -> !T
  %f = func.constant @unused : (!T) -> !T
  return %3, %f : !T, (!T) -> !T
}
