// RUN: rp-opt %s --lrp-to-vector=cpu=x86-64-v3 | FileCheck %s

// CHECK: scf.parallel
// CHECK-LABEL: func.func private @task
// CHECK-DAG: %[[HALF:.*]] = arith.constant dense<32768> : vector<16xi32>
// CHECK-DAG: %[[ABOVE_LAST:.*]] = arith.constant dense<-131072> : vector<16xi32>
// CHECK-DAG: %[[UNDER_HALF:.*]] = arith.constant dense<32767> : vector<16xi32>
// CHECK-DAG: %[[KEPT:.*]] = arith.constant dense<-65536> : vector<16xi32>
// CHECK: %[[X:.*]] = vector.load
// CHECK-NEXT: %[[BITS:.*]] = arith.bitcast %[[X]]
// CHECK-NEXT: %[[DOWN:.*]] = arith.addi %[[BITS]], %[[UNDER_HALF]]
// CHECK-NEXT: %[[UP:.*]] = arith.addi %[[BITS]], %[[HALF]]
// CHECK-NEXT: %[[LAST:.*]] = arith.ori %[[DOWN]], %[[ABOVE_LAST]]
// CHECK-NEXT: %[[MASK:.*]] = arith.andi %[[LAST]], %[[KEPT]]
// CHECK-NEXT: arith.andi %[[UP]], %[[MASK]]
// CHECK: %[[NAN:.*]] = arith.cmpf uno, %[[X]], %[[X]]
// CHECK: arith.select %[[NAN]], %[[BITS]]
// The tail has just the lanes that are left.
// CHECK: vector.store {{.*}} vector<3xf32>
func.func @main(%x: memref<1000003xf32>, %y: memref<1000003xf32>) {
  lrp.reduce_precision(%x, %y) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : memref<1000003xf32>, memref<1000003xf32>
  return
}
