// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @reduce_precision(%arg0: memref<2xf32>, %arg1: memref<2xf32>) {
    lrp.reduce_precision(%arg0, %arg1) {exponent_bits = 5 : i32, mantissa_bits = 2 : i32} : memref<2xf32>, memref<2xf32>
    return
  }
  func.func @round(%arg0: memref<2xf32>, %arg1: memref<2xf32>) {
    lrp.round(%arg0, %arg1) {format = #rp.format<"f8E4M3FN+saturate">} : memref<2xf32>, memref<2xf32>
    return
  }
  func.func @format(%arg0: memref<2xf32>, %arg1: memref<2xf32>) {
    %alloc = memref.alloc() : memref<4x9xi64>
    lrp.format(%alloc) {format = #rp.format<"e5m2+up">} : memref<4x9xi64>
    lrp.round(%arg0, %alloc, %arg1) : memref<2xf32>, memref<4x9xi64>, memref<2xf32>
    return
  }
}
