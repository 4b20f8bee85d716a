// RUN: rp-opt %s --rp-outline-layers=least-ops=2 --split-input-file | FileCheck %s
// RUN: rp-opt %s --rp-outline-layers --split-input-file | FileCheck %s --check-prefix=SMALL
// RUN: rp-opt %s --rp-outline-layers=least-ops=2 --rp-to-lrp --split-input-file | FileCheck %s --check-prefix=BUFFERS

// SMALL-NOT: call @layer

// A weight's rounding joins its layer, and so does a copy of the broadcast.
// CHECK: func.func private @layer(
// CHECK-DAG: rp.round
// CHECK-DAG: rp.broadcast_in_dim
// CHECK: rp.multiply
// CHECK: @main(%[[X:[^:]*]]: {{[^%]*}}%[[S:[^:]*]]: {{[^%]*}}%[[W0:[^:]*]]: {{[^%]*}}%[[W1:[^:]*]]: {{[^%]*}}%[[W2:[^:]*]]:
// CHECK: %[[A:.*]] = call @layer(%[[W0]], %[[S]], %[[X]])
// CHECK: rp.round %[[W1]], format = "e4m3"
// CHECK: rp.multiply %[[A]]
// CHECK: %[[B:.*]] = rp.add
// CHECK: %[[C:.*]] = call @layer(%[[W2]], %[[S]], %[[B]])
// CHECK: return %[[C]]
!T = tensor<4xf32>
func.func @main(%x: !T, %s: tensor<f32>, %w0: !T, %w1: !T, %w2: !T) -> !T {
  %r0 = rp.round %w0, format = "bf16" : !T
  %r1 = rp.round %w1, format = "e4m3" : !T
  %r2 = rp.round %w2, format = "bf16" : !T
  %all = rp.broadcast_in_dim %s, dims = [] : (tensor<f32>) -> !T
  %0 = rp.multiply %x, %r0 : !T loc("layers.0.scale/mul")
  %1 = rp.add %0, %all : !T loc("layers.0/add")
  %2 = rp.multiply %1, %r1 : !T loc("layers.1.scale/mul")
  %3 = rp.add %2, %all : !T loc("layers.1/add")
  %4 = rp.multiply %3, %r2 : !T loc("layers.2.scale/mul")
  %5 = rp.add %4, %all : !T loc("layers.2/add")
  return %5 : !T
}

// -----

// Each of these layers draws its own random bits.
// CHECK-LABEL: @stochastic
// CHECK-NOT: call
// CHECK: return
!T = tensor<4xf32>
func.func @stochastic(%x: !T) -> !T {
  %0 = rp.tanh %x : !T loc("layers.0/tanh")
  %1 = rp.round %0, format = "bf16+stochastic" : !T loc("layers.0/tanh")
  %2 = rp.tanh %1 : !T loc("layers.1/tanh")
  %3 = rp.round %2, format = "bf16+stochastic" : !T loc("layers.1/tanh")
  return %3 : !T
}

// -----

// A cache is still updated in place.
// CHECK: func.func private @layer({{.*}}rp.updated_by = 1
// BUFFERS-LABEL: @caches
// BUFFERS-NOT: lrp.copy
// BUFFERS: call @layer(%arg0, %[[FIRST:arg4]], %arg3, %{{.*}}, %[[FIRST]])
// BUFFERS-NOT: lrp.copy
// BUFFERS: call @layer(%{{.*}}, %[[SECOND:arg5]], %arg3, %arg6, %[[SECOND]])
// BUFFERS-NEXT: return
!X = tensor<1xf32>
!C = tensor<8xf32>
func.func @caches(%x: !X, %c0: !C {rp.updated_by = 0}, %c1: !C {rp.updated_by = 1}, %i: tensor<i32>) -> (!C, !C, !X) {
  %0 = rp.tanh %x : !X loc("layers.0/tanh")
  %1 = rp.dynamic_update_slice %c0, %0, %i : (!C, !X, tensor<i32>) -> !C loc("layers.0/cat")
  %2 = rp.tanh %0 : !X loc("layers.1/tanh")
  %3 = rp.dynamic_update_slice %c1, %2, %i : (!C, !X, tensor<i32>) -> !C loc("layers.1/cat")
  return %1, %3, %2 : !C, !C, !X
}
