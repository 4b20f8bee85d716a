// RUN: rp-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: memref<4xf32>, %y: memref<5xf32>) {
  // expected-error @+1 {{must have the same shape and base type}}
  lrp.add(%x, %x, %y) : memref<4xf32>, memref<4xf32>, memref<5xf32>
  return
}

// -----

func.func @f(%x: memref<4xf32>) {
  // expected-error @+1 {{expected 2 operands, but found 1}}
  lrp.add(%x, %x) : memref<4xf32>, memref<4xf32>
  return
}

// -----

func.func @f(%x: memref<4xf32, strided<[2]>>) {
  // expected-error @+1 {{needs row-major buffers}}
  lrp.negate(%x, %x) : memref<4xf32, strided<[2]>>, memref<4xf32, strided<[2]>>
  return
}
