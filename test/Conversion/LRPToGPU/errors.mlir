// RUN: rp-opt %s --lrp-to-gpu --verify-diagnostics

// expected-error @+1 {{a function for the GPU may hold only rp's ops and must not be called}}
func.func @main(%x: memref<8xf32>) {
  %y = memref.alloc() : memref<8xf32>
  lrp.negate(%x, %y) : memref<8xf32>, memref<8xf32>
  return
}
