// RUN: rp-opt %s --rp-to-arith | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-vector-to-scf --convert-scf-to-cf \
// RUN:   --convert-vector-to-llvm --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void --shared-libs=%runner_utils | FileCheck %s

func.func private @round(%m: vector<2x2xf32>, %one: vector<1xf64>, %none: vector<f32>) {
  // CHECK: ( ( 1.125, 448 ), ( -18, 0 ) )
  %0 = rp.round %m, format = "f8E4M3FN+saturate" : vector<2x2xf32>
  vector.print %0 : vector<2x2xf32>
  // CHECK: ( 1 )
  %1 = rp.reduce_precision %one, format = e5m2 : vector<1xf64>
  vector.print %1 : vector<1xf64>
  // CHECK: ( 1.25 )
  %up = rp.format "e5m2+up"
  %2 = rp.round %none (%up : tensor<4x9xi64>) : vector<f32>
  vector.print %2 : vector<f32>
  return
}

func.func @main() {
  %m = arith.constant dense<[[1.1, 500.0], [-17.5, 1.0e-9]]> : vector<2x2xf32>
  %one = arith.constant dense<1.1> : vector<1xf64>
  %none = arith.constant dense<1.1> : vector<f32>
  call @round(%m, %one, %none) : (vector<2x2xf32>, vector<1xf64>, vector<f32>) -> ()

  // Each iteration draws fresh bits, so 1.05 goes up to 1.25 one time in five.
  // CHECK: {{^10[45][0-9][0-9]}}
  %first = arith.constant 0 : index
  %step = arith.constant 1 : index
  %count = arith.constant 10000 : index
  %zero = arith.constant 0.0 : f32
  %x = arith.constant 1.05 : f32
  %sum = scf.for %i = %first to %count step %step iter_args(%total = %zero) -> f32 {
    %y = rp.round %x, format = "e5m2+stochastic" : f32
    %next = arith.addf %total, %y : f32
    scf.yield %next : f32
  }
  vector.print %sum : f32
  return
}
