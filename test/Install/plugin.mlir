// UNSUPPORTED: sanitized
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(canonicalize,rp-to-llvm-pipeline)' > %t
// RUN: mlir-translate --mlir-to-llvmir %t | FileCheck %s
// RUN: mlir-runner %t -e other --entry-point-result=void --shared-libs=%openmp

// CHECK: define void @main(ptr %0, ptr %1)
// CHECK: fmul <{{[0-9]+}} x float>
func.func @main(%x: tensor<1000000xf32>) -> tensor<1000000xf32> {
  %0 = rp.multiply %x, %x : tensor<1000000xf32>
  %1 = rp.reduce_precision %0, format = e5m2 : tensor<1000000xf32>
  return %1 : tensor<1000000xf32>
}

func.func @other() {
  return
}
