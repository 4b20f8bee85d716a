// RUN: rp-opt %s --rp-vector-to-llvm --reconcile-unrealized-casts | FileCheck %s --implicit-check-not=lrp.

// CHECK: llvm.func @main(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr)
// CHECK: %[[X:.*]] = llvm.load {{.*}} -> vector<8xf32>
// CHECK: %[[Y:.*]] = llvm.intr.fma(%[[X]], %[[X]], %[[X]])
// CHECK: llvm.store %[[Y]]
func.func @main(%x: memref<8xf32> {lrp.param = 0 : index}, %y: memref<8xf32> {lrp.output = 0 : index}) {
  %first = arith.constant 0 : index
  %0 = vector.load %x[%first] : memref<8xf32>, vector<8xf32>
  %1 = math.fma %0, %0, %0 : vector<8xf32>
  vector.store %1, %y[%first] : memref<8xf32>, vector<8xf32>
  return
}
