// RUN: rp-opt %s --rp-scf-to-runtime | FileCheck %s
// RUN: rp-opt %s --rp-scf-to-runtime --convert-scf-to-cf --rp-vector-to-llvm=openmp=false --reconcile-unrealized-casts \
// RUN:   | mlir-translate --mlir-to-llvmir | FileCheck %s --check-prefix=LLVM

func.func private @task(memref<8xf32>, i64)

// CHECK-LABEL: @tasks
// CHECK: %[[ARGUMENTS:.*]] = memref.alloca() : memref<1xi64>
// CHECK: memref.store {{.*}}, %[[ARGUMENTS]]
// CHECK-NOT: scf.parallel
// LLVM: call void @rp_dispatch(ptr @rp_watchdog, ptr @rp_call_task_1, ptr @task, i64 %{{.*}}, i64 4)
func.func @tasks(%x: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
    %number = arith.index_cast %i : index to i64
    func.call @task(%x, %number) : (memref<8xf32>, i64) -> ()
  }
  return
}

// CHECK-LABEL: @loops
func.func @loops(%more: i1) {
  // CHECK: %[[ANSWER:.*]] = func.call @rp_proceed
  // CHECK: %[[PROCEEDS:.*]] = arith.trunci %[[ANSWER]]
  // CHECK: %[[BOTH:.*]] = arith.andi %arg0, %[[PROCEEDS]]
  // CHECK: scf.condition(%[[BOTH]])
  scf.while : () -> () { scf.condition(%more) } do { scf.yield }
  // CHECK: scf.while
  // CHECK-NEXT: scf.condition(%arg0)
  scf.while : () -> () { scf.condition(%more) } do { scf.yield } attributes {rp.bounded}
  return
}

// LLVM: define internal void @rp_call_task_1(
