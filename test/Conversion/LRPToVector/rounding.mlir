// RUN: rp-opt %s --lrp-to-vector=cpu=x86-64-v3 | FileCheck %s

// CHECK-LABEL: func.func private @task
// CHECK-DAG: %[[DROPPED:.*]] = arith.constant dense<16> : vector<16xi32>
// CHECK-DAG: %[[UNDER_HALF:.*]] = arith.constant dense<32767> : vector<16xi32>
// CHECK-DAG: %[[KEPT:.*]] = arith.constant dense<-65536> : vector<16xi32>
// CHECK: %[[X:.*]] = vector.load
// CHECK-NEXT: %[[BITS:.*]] = arith.bitcast %[[X]]
// CHECK-NEXT: %[[TOP:.*]] = arith.shrui %[[BITS]], %[[DROPPED]]
// CHECK-NEXT: %[[LAST:.*]] = arith.andi %[[TOP]]
// CHECK-NEXT: %[[EVEN:.*]] = arith.addi %[[BITS]], %[[LAST]]
// CHECK-NEXT: %[[CARRIED:.*]] = arith.addi %[[EVEN]], %[[UNDER_HALF]]
// CHECK-NEXT: arith.andi %[[CARRIED]], %[[KEPT]]
// CHECK: %[[NAN:.*]] = arith.cmpf uno, %[[X]], %[[X]]
// CHECK: arith.select %[[NAN]], %[[X]]
// The tail has just the lanes that are left.
// CHECK: vector.store {{.*}} vector<3xf32>
// CHECK: scf.parallel
func.func @main(%x: memref<1000003xf32>, %y: memref<1000003xf32>) {
  lrp.reduce_precision(%x, %y) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : memref<1000003xf32>, memref<1000003xf32>
  return
}
