// RUN: rp-opt %s --cse --loop-invariant-code-motion --canonicalize | FileCheck %s
// RUN: rp-opt %s --rp-seed-roundings \
// RUN:   --one-shot-bufferize="bufferize-function-boundaries allow-return-allocs-from-loops" --lrp-to-vector \
// RUN:   --buffer-deallocation-pipeline | FileCheck %s --check-prefix=DRAWS

// CHECK-LABEL: @not_merged
// CHECK-COUNT-2: format = "bf16+stochastic"
// CHECK-COUNT-2: rp.round %arg0 (%arg1
// CHECK-COUNT-2: accumulate = "f16+stochastic"
// CHECK-NEXT: %[[ONCE:.*]] = rp.round %arg0, format = "bf16"
// CHECK-NEXT: return {{.*}}, %[[ONCE]], %[[ONCE]] :
// DRAWS-LABEL: @not_merged
// DRAWS-COUNT-1: memref.atomic_rmw
// DRAWS-NOT: memref.atomic_rmw
!T = tensor<4x4xf32>
func.func @not_merged(%x: !T, %format: tensor<4x9xi64>) -> (!T, !T, !T, !T, !T, !T, !T, !T) {
  %0 = rp.round %x, format = bf16+stochastic : !T
  %1 = rp.round %x, format = bf16+stochastic : !T
  %2 = rp.round %x (%format : tensor<4x9xi64>) : !T
  %3 = rp.round %x (%format : tensor<4x9xi64>) : !T
  %4 = rp.dot %x, %x {accumulate = "f16+stochastic"} : (!T, !T) -> !T
  %5 = rp.dot %x, %x {accumulate = "f16+stochastic"} : (!T, !T) -> !T
  %unused = rp.round %x, format = f16+stochastic : !T
  %6 = rp.round %x, format = bf16 : !T
  %7 = rp.round %x, format = bf16 : !T
  return %0, %1, %2, %3, %4, %5, %6, %7 : !T, !T, !T, !T, !T, !T, !T, !T
}

// CHECK-LABEL: @not_hoisted
// CHECK: format = "f16"
// CHECK-NEXT: scf.for
// CHECK-NEXT: format = "bf16+stochastic"
// DRAWS-LABEL: @not_hoisted
// DRAWS: scf.for
// DRAWS: %[[OFFSET:.*]] = memref.atomic_rmw
// DRAWS-NEXT: call @kernel_{{.*}}, %[[OFFSET]])
func.func @not_hoisted(%x: !T, %n: index, %step: index) -> !T {
  %0 = scf.for %i = %step to %n step %step iter_args(%sum = %x) -> !T {
    %plain = rp.round %x, format = f16 : !T
    %fresh = rp.round %plain, format = bf16+stochastic : !T
    %next = rp.add %sum, %fresh : !T
    scf.yield %next : !T
  }
  return %0 : !T
}
