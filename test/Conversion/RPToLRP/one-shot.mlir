// DEFINE: %{bufferize} = rp-opt %s --one-shot-bufferize='bufferize-function-boundaries allow-return-allocs-from-loops'
// RUN: %{bufferize} | FileCheck %s --check-prefix=BUFFERS --implicit-check-not=bufferization.to_

// DEFINE: %{run} = rp-opt --lrp-to-vector --buffer-deallocation-pipeline --convert-bufferization-to-memref \
// DEFINE:   --convert-vector-to-scf --convert-linalg-to-loops --expand-strided-metadata --lower-affine --rp-math-to-sleef \
// DEFINE:   --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts \
// DEFINE:   | mlir-runner -e main --entry-point-result=void --shared-libs=%runner_utils | FileCheck %s
// RUN: %{bufferize} | %{run}
// RUN: rp-opt %s --rp-simplify --rp-fuse | rp-opt --one-shot-bufferize='bufferize-function-boundaries allow-return-allocs-from-loops' | %{run}

func.func private @show(%x: tensor<4xf32>) {
  %c0 = arith.constant 0 : index
  %pad = arith.constant 0.0 : f32
  %v = vector.transfer_read %x[%c0], %pad {in_bounds = [true]} : tensor<4xf32>, vector<4xf32>
  vector.print %v : vector<4xf32>
  return
}

// A strided slice is copied for the twin, and a narrow type crosses to linalg.
// BUFFERS-LABEL: @slices
// BUFFERS: %[[VIEW:.*]] = memref.subview
// BUFFERS: memref.copy %[[VIEW]], %[[COPY:.*]] : memref<4xf32, strided
// BUFFERS: lrp.convert(%[[COPY]], %[[NARROW:.*]]) :
// BUFFERS: lrp.bitcast_convert(%[[NARROW]], %[[BITS:.*]]) :
// BUFFERS: linalg.max ins(%[[BITS]], %[[BITS]]
func.func private @slices(%x: tensor<8xf32>) -> tensor<4xf32> {
  %odd = tensor.extract_slice %x[1] [4] [2] : tensor<8xf32> to tensor<4xf32>
  %narrow = rp.convert %odd : (tensor<4xf32>) -> tensor<4xbf16>
  %bits = rp.bitcast_convert %narrow : (tensor<4xbf16>) -> tensor<4xi16>
  %same = linalg.max ins(%bits, %bits : tensor<4xi16>, tensor<4xi16>) outs(%bits : tensor<4xi16>) -> tensor<4xi16>
  %back = rp.bitcast_convert %same : (tensor<4xi16>) -> tensor<4xbf16>
  %wide = rp.convert %back : (tensor<4xbf16>) -> tensor<4xf32>
  return %wide : tensor<4xf32>
}

// The region reads %k after tensor.insert, which so cannot overwrite it.
// BUFFERS-LABEL: @captures
// BUFFERS: lrp.fusion
// BUFFERS: rp.map
func.func private @captures(%x: tensor<4xf32>) -> tensor<4xf32> {
  %k = rp.constant dense<10.0> : tensor<f32>
  %two = arith.constant 2.0 : f32
  %changed = tensor.insert %two into %k[] : tensor<f32>
  %y = "rp.map"(%x) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<f32>):
    %0 = rp.multiply %a, %k : tensor<f32>
    %1 = rp.add %0, %changed : tensor<f32>
    rp.return %1 : tensor<f32>
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// Each dialect's loop holds the other's ops. The state changes places.
// BUFFERS-LABEL: @loops
// BUFFERS: lrp.while
// BUFFERS: scf.for
// BUFFERS: lrp.add
func.func private @loops(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = rp.constant dense<0> : tensor<i32>
  %one = rp.constant dense<1> : tensor<i32>
  %three = arith.constant dense<3> : tensor<i32>
  %r:3 = rp.while(%i = %zero, %a = %x, %b = %x) : tensor<i32>, tensor<4xf32>, tensor<4xf32> cond {
    %more = rp.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    rp.return %more : tensor<i1>
  } do {
    %sum = scf.for %j = %c0 to %c2 step %c1 iter_args(%s = %b) -> tensor<4xf32> {
      %t = rp.add %s, %a : tensor<4xf32>
      scf.yield %t : tensor<4xf32>
    }
    %square = tensor.expand_shape %a [[0, 1]] output_shape [2, 2] : tensor<4xf32> into tensor<2x2xf32>
    %view = tensor.collapse_shape %square [[0, 1]] : tensor<2x2xf32> into tensor<4xf32>
    %next = rp.add %i, %one : tensor<i32>
    rp.return %next, %sum, %view : tensor<i32>, tensor<4xf32>, tensor<4xf32>
  }
  %sorted = "rp.sort"(%r#1) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %first = rp.compare GT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
    rp.return %first : tensor<i1>
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %sorted : tensor<4xf32>
}

func.func @main() {
  %long = arith.constant dense<[0.0, 1.0, 0.0, 257.0, 0.0, 259.0, 0.0, -3.0]> : tensor<8xf32>
  %x = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  // CHECK: ( 1, 256, 260, -3 )
  %0 = call @slices(%long) : (tensor<8xf32>) -> tensor<4xf32>
  call @show(%0) : (tensor<4xf32>) -> ()
  // CHECK: ( 12, 22, 32, 42 )
  %1 = call @captures(%x) : (tensor<4xf32>) -> tensor<4xf32>
  call @show(%1) : (tensor<4xf32>) -> ()
  // (a, b) becomes (b + 2a, a): (1, 1), (3, 1), (7, 3), (17, 7).
  // CHECK: ( 68, 51, 34, 17 )
  %2 = call @loops(%x) : (tensor<4xf32>) -> tensor<4xf32>
  call @show(%2) : (tensor<4xf32>) -> ()
  return
}
