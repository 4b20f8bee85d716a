// RUN: rp-opt %s --rp-to-linalg \
// RUN:   | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops --convert-scf-to-cf \
// RUN:       --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void --shared-libs=%runner_utils,%memref_utils | FileCheck %s

func.func private @printMemrefF32(tensor<*xf32>)

func.func private @layer(%x: tensor<?x2xf32>) {
  %w = rp.constant dense<[[1.0, 0.3], [2.0, 1.0]]> : tensor<2x2xf32>
  %a = rp.round %x, format = f8E4M3FN : tensor<?x2xf32>
  %b = rp.reduce_precision %w, format = e5m2 : tensor<2x2xf32>
  %y = rp.dot %a, %b : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  %any = tensor.cast %y : tensor<?x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}

// 1.1 rounds to 1.125, 17.5 to 18, and 0.3 to 0.3125.
func.func @main() {
  // CHECK: sizes = [1, 2]
  // CHECK-NEXT: [3.125, 1.35156]
  %one = arith.constant dense<[[1.1, 1.0]]> : tensor<1x2xf32>
  %0 = tensor.cast %one : tensor<1x2xf32> to tensor<?x2xf32>
  call @layer(%0) : (tensor<?x2xf32>) -> ()
  // CHECK: sizes = [3, 2]
  // CHECK-NEXT: [18, 5.625]
  // CHECK-NEXT: [36, 18]
  // CHECK-NEXT: [-1, -0.3125]
  %three = arith.constant dense<[[17.5, 0.0], [0.0, 17.5], [-1.0, 0.0]]> : tensor<3x2xf32>
  %1 = tensor.cast %three : tensor<3x2xf32> to tensor<?x2xf32>
  call @layer(%1) : (tensor<?x2xf32>) -> ()
  return
}
