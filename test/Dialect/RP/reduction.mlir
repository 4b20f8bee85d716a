// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @reduce(%arg0: tensor<2x3xi32>, %arg1: tensor<i32>) -> tensor<2xi32> {
    %0 = rp.reduce(%arg0 init: %arg1) applies rp.add across dimensions = [1] : (tensor<2x3xi32>, tensor<i32>) -> tensor<2xi32>
    return %0 : tensor<2xi32>
  }
  func.func @reduce_window(%arg0: tensor<4xi32>, %arg1: tensor<i32>) -> tensor<3xi32> {
    %0 = "rp.reduce_window"(%arg0, %arg1) <{window_dimensions = array<i64: 2>}> ({
    ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>):
      %1 = rp.add %arg2, %arg3 : tensor<i32>
      rp.return %1 : tensor<i32>
    }) : (tensor<4xi32>, tensor<i32>) -> tensor<3xi32>
    return %0 : tensor<3xi32>
  }
  func.func @select_and_scatter(%arg0: tensor<4xi32>, %arg1: tensor<3xi32>, %arg2: tensor<i32>) -> tensor<4xi32> {
    %0 = "rp.select_and_scatter"(%arg0, %arg1, %arg2) <{window_dimensions = array<i64: 2>}> ({
    ^bb0(%arg3: tensor<i32>, %arg4: tensor<i32>):
      %1 = rp.compare  GE, %arg3, %arg4 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %1 : tensor<i1>
    }, {
    ^bb0(%arg3: tensor<i32>, %arg4: tensor<i32>):
      %1 = rp.add %arg3, %arg4 : tensor<i32>
      rp.return %1 : tensor<i32>
    }) : (tensor<4xi32>, tensor<3xi32>, tensor<i32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @scatter(%arg0: tensor<4xi32>, %arg1: tensor<3xi32>, %arg2: tensor<3xi32>) -> tensor<4xi32> {
    %0 = "rp.scatter"(%arg0, %arg1, %arg2) <{scatter_dimension_numbers = #rp.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%arg3: tensor<i32>, %arg4: tensor<i32>):
      %1 = rp.add %arg3, %arg4 : tensor<i32>
      rp.return %1 : tensor<i32>
    }) : (tensor<4xi32>, tensor<3xi32>, tensor<3xi32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @map(%arg0: tensor<4xi32>) -> tensor<4xi32> {
    %0 = "rp.map"(%arg0, %arg0) <{dimensions = array<i64: 0>}> ({
    ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
      %1 = rp.add %arg1, %arg2 : tensor<i32>
      rp.return %1 : tensor<i32>
    }) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @sort(%arg0: tensor<3xi32>) -> tensor<3xi32> {
    %0 = "rp.sort"(%arg0) ({
    ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
      %1 = rp.compare  LT, %arg1, %arg2 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %1 : tensor<i1>
    }) : (tensor<3xi32>) -> tensor<3xi32>
    return %0 : tensor<3xi32>
  }
  func.func @top_k(%arg0: tensor<4xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
    %values, %indices = rp.top_k(%arg0, k = 2) : tensor<4xi32> -> (tensor<2xi32>, tensor<2xi32>)
    return %values, %indices : tensor<2xi32>, tensor<2xi32>
  }
}
