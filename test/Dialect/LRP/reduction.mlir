// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @reduce(%arg0: memref<2x3xi32>, %arg1: memref<i32>, %arg2: memref<2xi32>) {
    lrp.reduce(%arg0, %arg1, %arg2) attributes {dimensions = array<i64: 1>} {
    ^bb0(%arg3: tensor<i32>, %arg4: tensor<i32>):
      %0 = rp.add %arg3, %arg4 : tensor<i32>
      rp.return %0 : tensor<i32>
    } : memref<2x3xi32>, memref<i32>, memref<2xi32>
    return
  }
  func.func @reduce_window(%arg0: memref<4xi32>, %arg1: memref<i32>, %arg2: memref<3xi32>) {
    lrp.reduce_window(%arg0, %arg1, %arg2) attributes {window_dimensions = array<i64: 2>} {
    ^bb0(%arg3: tensor<i32>, %arg4: tensor<i32>):
      %0 = rp.add %arg3, %arg4 : tensor<i32>
      rp.return %0 : tensor<i32>
    } : memref<4xi32>, memref<i32>, memref<3xi32>
    return
  }
  func.func @select_and_scatter(%arg0: memref<4xi32>, %arg1: memref<3xi32>, %arg2: memref<i32>, %arg3: memref<4xi32>) {
    lrp.select_and_scatter(%arg0, %arg1, %arg2, %arg3) attributes {window_dimensions = array<i64: 2>} {
    ^bb0(%arg4: tensor<i32>, %arg5: tensor<i32>):
      %0 = rp.compare  GE, %arg4, %arg5 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %0 : tensor<i1>
    }, {
    ^bb0(%arg4: tensor<i32>, %arg5: tensor<i32>):
      %0 = rp.add %arg4, %arg5 : tensor<i32>
      rp.return %0 : tensor<i32>
    } : memref<4xi32>, memref<3xi32>, memref<i32>, memref<4xi32>
    return
  }
  func.func @scatter(%arg0: memref<4xi32>, %arg1: memref<3xi32>, %arg2: memref<3xi32>, %arg3: memref<4xi32>) {
    lrp.scatter(%arg0, %arg1, %arg2, %arg3) attributes {scatter_dimension_numbers = #rp.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} {
    ^bb0(%arg4: tensor<i32>, %arg5: tensor<i32>):
      %0 = rp.add %arg4, %arg5 : tensor<i32>
      rp.return %0 : tensor<i32>
    } : memref<4xi32>, memref<3xi32>, memref<3xi32>, memref<4xi32>
    return
  }
  func.func @map(%arg0: memref<4xi32>, %arg1: memref<4xi32>) {
    lrp.map(%arg0, %arg0, %arg1) attributes {dimensions = array<i64: 0>} {
    ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>):
      %0 = rp.add %arg2, %arg3 : tensor<i32>
      rp.return %0 : tensor<i32>
    } : memref<4xi32>, memref<4xi32>, memref<4xi32>
    return
  }
  func.func @sort(%arg0: memref<3xi32>, %arg1: memref<3xi32>) {
    lrp.sort(%arg0, %arg1) {
    ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>):
      %0 = rp.compare  LT, %arg2, %arg3 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %0 : tensor<i1>
    } : memref<3xi32>, memref<3xi32>
    return
  }
  func.func @top_k(%arg0: memref<4xi32>, %arg1: memref<2xi32>, %arg2: memref<2xi32>) {
    lrp.top_k(%arg0, %arg1, %arg2) {k = 2 : i64} : memref<4xi32>, memref<2xi32>, memref<2xi32>
    return
  }
}
