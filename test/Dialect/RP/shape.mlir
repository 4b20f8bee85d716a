// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @constant() -> tensor<2xbf16> {
    %0 = rp.constant dense<1.500000e+00> : tensor<2xbf16>
    return %0 : tensor<2xbf16>
  }
  func.func @size() -> tensor<i64> {
    %0 = rp.size 12 : tensor<i64>
    return %0 : tensor<i64>
  }
  func.func @iota() -> tensor<2x3xi32> {
    %0 = rp.iota dim = 1 : tensor<2x3xi32>
    return %0 : tensor<2x3xi32>
  }
  func.func @broadcast_in_dim(%arg0: tensor<2xi32>) -> tensor<2x3xi32> {
    %0 = rp.broadcast_in_dim %arg0, dims = [0] : (tensor<2xi32>) -> tensor<2x3xi32>
    return %0 : tensor<2x3xi32>
  }
  func.func @reshape(%arg0: tensor<2x3xi32>) -> tensor<3x2xi32> {
    %0 = rp.reshape %arg0 : (tensor<2x3xi32>) -> tensor<3x2xi32>
    return %0 : tensor<3x2xi32>
  }
  func.func @transpose(%arg0: tensor<2x3xi32>) -> tensor<3x2xi32> {
    %0 = rp.transpose %arg0, dims = [1, 0] : (tensor<2x3xi32>) -> tensor<3x2xi32>
    return %0 : tensor<3x2xi32>
  }
  func.func @slice(%arg0: tensor<2x3xi32>) -> tensor<1x2xi32> {
    %0 = rp.slice %arg0 [1:2, 0:3:2] : (tensor<2x3xi32>) -> tensor<1x2xi32>
    return %0 : tensor<1x2xi32>
  }
  func.func @reverse(%arg0: tensor<2x3xi32>) -> tensor<2x3xi32> {
    %0 = rp.reverse %arg0, dims = [1] : tensor<2x3xi32>
    return %0 : tensor<2x3xi32>
  }
  func.func @concatenate(%arg0: tensor<2xi32>, %arg1: tensor<1xi32>) -> tensor<3xi32> {
    %0 = rp.concatenate %arg0, %arg1, dim = 0 : (tensor<2xi32>, tensor<1xi32>) -> tensor<3xi32>
    return %0 : tensor<3xi32>
  }
  func.func @pad(%arg0: tensor<3xi32>, %arg1: tensor<i32>) -> tensor<5xi32> {
    %0 = rp.pad %arg0, %arg1, low = [1], high = [-1], interior = [1] : (tensor<3xi32>, tensor<i32>) -> tensor<5xi32>
    return %0 : tensor<5xi32>
  }
  func.func @dynamic_slice(%arg0: tensor<4xi32>, %arg1: tensor<i32>) -> tensor<2xi32> {
    %0 = rp.dynamic_slice %arg0, %arg1, sizes = [2] : (tensor<4xi32>, tensor<i32>) -> tensor<2xi32>
    return %0 : tensor<2xi32>
  }
  func.func @dynamic_update_slice(%arg0: tensor<4xi32>, %arg1: tensor<2xi32>, %arg2: tensor<i32>) -> tensor<4xi32> {
    %0 = rp.dynamic_update_slice %arg0, %arg1, %arg2 : (tensor<4xi32>, tensor<2xi32>, tensor<i32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @gather(%arg0: tensor<2x3xi32>, %arg1: tensor<2xi32>) -> tensor<2x3xi32> {
    %0 = "rp.gather"(%arg0, %arg1) <{dimension_numbers = #rp.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 3>}> : (tensor<2x3xi32>, tensor<2xi32>) -> tensor<2x3xi32>
    return %0 : tensor<2x3xi32>
  }
  func.func @optimization_barrier(%arg0: tensor<4xi32>) -> tensor<4xi32> {
    %0 = rp.optimization_barrier %arg0 : tensor<4xi32>
    return %0 : tensor<4xi32>
  }
}
