// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

#map = affine_map<() -> (64)>
module {
  func.func @constant(%arg0: memref<2xbf16>) {
    lrp.constant(%arg0) {value = dense<1.500000e+00> : tensor<2xbf16>} : memref<2xbf16>
    return
  }
  func.func @size(%arg0: memref<i64>) -> index {
    lrp.size(%arg0) {number = 12 : i64} : memref<i64>
    %0 = lrp.offset #map
    return %0 : index
  }
  func.func @iota(%arg0: memref<2x3xi32>) {
    lrp.iota(%arg0) {iota_dimension = 1 : i64} : memref<2x3xi32>
    return
  }
  func.func @broadcast_in_dim(%arg0: memref<2xi32>, %arg1: memref<2x3xi32>) {
    lrp.broadcast_in_dim(%arg0, %arg1) {broadcast_dimensions = array<i64: 0>} : memref<2xi32>, memref<2x3xi32>
    return
  }
  func.func @reshape(%arg0: memref<2x3xi32>, %arg1: memref<3x2xi32>) {
    lrp.reshape(%arg0, %arg1) : memref<2x3xi32>, memref<3x2xi32>
    return
  }
  func.func @transpose(%arg0: memref<2x3xi32>, %arg1: memref<3x2xi32>) {
    lrp.transpose(%arg0, %arg1) {permutation = array<i64: 1, 0>} : memref<2x3xi32>, memref<3x2xi32>
    return
  }
  func.func @slice(%arg0: memref<2x3xi32>, %arg1: memref<1x2xi32>) {
    lrp.slice(%arg0, %arg1) {limit_indices = array<i64: 2, 3>, start_indices = array<i64: 1, 0>, strides = array<i64: 1, 2>} : memref<2x3xi32>, memref<1x2xi32>
    return
  }
  func.func @reverse(%arg0: memref<2x3xi32>, %arg1: memref<2x3xi32>) {
    lrp.reverse(%arg0, %arg1) {dimensions = array<i64: 1>} : memref<2x3xi32>, memref<2x3xi32>
    return
  }
  func.func @concatenate(%arg0: memref<2xi32>, %arg1: memref<1xi32>, %arg2: memref<3xi32>) {
    lrp.concatenate(%arg0, %arg1, %arg2) {dimension = 0 : i64} : memref<2xi32>, memref<1xi32>, memref<3xi32>
    return
  }
  func.func @pad(%arg0: memref<3xi32>, %arg1: memref<i32>, %arg2: memref<5xi32>) {
    lrp.pad(%arg0, %arg1, %arg2) {edge_padding_high = array<i64: -1>, edge_padding_low = array<i64: 1>, interior_padding = array<i64: 1>} : memref<3xi32>, memref<i32>, memref<5xi32>
    return
  }
  func.func @dynamic_slice(%arg0: memref<4xi32>, %arg1: memref<i32>, %arg2: memref<2xi32>) {
    lrp.dynamic_slice(%arg0, %arg1, %arg2) {slice_sizes = array<i64: 2>} : memref<4xi32>, memref<i32>, memref<2xi32>
    return
  }
  func.func @dynamic_update_slice(%arg0: memref<4xi32>, %arg1: memref<2xi32>, %arg2: memref<i32>, %arg3: memref<4xi32>) {
    lrp.dynamic_update_slice(%arg0, %arg1, %arg2, %arg3) : memref<4xi32>, memref<2xi32>, memref<i32>, memref<4xi32>
    return
  }
  func.func @gather(%arg0: memref<2x3xi32>, %arg1: memref<2xi32>, %arg2: memref<2x3xi32>) {
    lrp.gather(%arg0, %arg1, %arg2) {dimension_numbers = #rp.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 3>} : memref<2x3xi32>, memref<2xi32>, memref<2x3xi32>
    return
  }
  func.func @optimization_barrier(%arg0: memref<4xi32>, %arg1: memref<4xi32>) {
    lrp.optimization_barrier(%arg0, %arg1) : memref<4xi32>, memref<4xi32>
    return
  }
}
