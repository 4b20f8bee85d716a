// RUN: rp-opt %s --split-input-file --rp-assign-units --rp-fuse --rp-to-lrp --lrp-assign-buffers --lrp-to-gpu | rp-opt --split-input-file | FileCheck %s

// A chain of elementwise ops is one launch, and each thread takes four elements.
// CHECK-LABEL: func.func @chain
// CHECK-DAG: %[[BLOCKS:.*]] = arith.constant 8 : index
// CHECK-DAG: %[[THREADS:.*]] = arith.constant 256 : index
// CHECK: gpu.launch_func @kernels::@[[KERNEL:.*]] blocks in (%[[BLOCKS]], {{.*}} threads in (%[[THREADS]],
// CHECK-NEXT: return
// CHECK: gpu.func @[[KERNEL]](%{{.*}}: memref<8192xf32> {llvm.align = 16 : i64, llvm.noalias}
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK: arith.mulf
// CHECK: math.sqrt
// CHECK: vector.store {{.*}} vector<4xf32>
func.func @chain(%x: tensor<8192xf32>) -> tensor<8192xf32> {
  %0 = rp.multiply %x, %x : tensor<8192xf32>
  %1 = rp.reduce_precision %0, format = e5m10 : tensor<8192xf32>
  %2 = rp.sqrt %1 : tensor<8192xf32>
  return %2 : tensor<8192xf32>
}

// -----

// A warp holds a row's 32 partial sums, and halves them five times.
// CHECK-LABEL: func.func @rows
// CHECK: gpu.func {{.*}} workgroup(
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK-NOT: gpu.shuffle
// CHECK: gpu.barrier
func.func @rows(%x: tensor<64x1000xf32>) -> tensor<64xf32> {
  %zero = rp.constant dense<0.0> : tensor<f32>
  %0 = rp.reduce(%x init: %zero) applies rp.add across dimensions = [1] : (tensor<64x1000xf32>, tensor<f32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// -----

// An operand is rounded on its way to shared memory, and has no buffer of its own.
// CHECK-LABEL: func.func @dot
// CHECK-NOT: arena
// CHECK: gpu.launch_func
// CHECK-NEXT: return
// CHECK: vector.load %arg0
// CHECK: arith.andi
// CHECK: memref.store {{.*}} #gpu.address_space<workgroup>
// CHECK: gpu.barrier
// CHECK: math.fma {{.*}} vector<8xf32>
func.func @dot(%x: tensor<2048x64xf32>, %w: tensor<64x2048xf32>) -> tensor<2048x2048xf32> {
  %0 = rp.reduce_precision %x, format = e8m7 : tensor<2048x64xf32>
  %1 = rp.dot %0, %w : (tensor<2048x64xf32>, tensor<64x2048xf32>) -> tensor<2048x2048xf32>
  return %1 : tensor<2048x2048xf32>
}

// -----

// SLEEF is the host's, so that kernel gets copies.
// CHECK-LABEL: func.func @sine
// CHECK-SAME: (%[[X:.*]]: memref<8xf32> {{.*}}, %[[Y:.*]]: memref<8xf32>
// CHECK: gpu.memcpy %[[IN:.*]], %[[X]]
// CHECK: call @kernel_0(%[[IN]], %[[OUT:.*]]) :
// CHECK: gpu.memcpy %[[Y]], %[[OUT]]
// CHECK-NOT: gpu.func
func.func @sine(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = rp.sine %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}
