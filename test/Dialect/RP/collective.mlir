// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @all_reduce(%arg0: tensor<4xi32>) -> tensor<4xi32> {
    %0 = "rp.all_reduce"(%arg0) <{replica_groups = dense<0> : tensor<1x1xi64>}> ({
    ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
      %1 = rp.add %arg1, %arg2 : tensor<i32>
      rp.return %1 : tensor<i32>
    }) : (tensor<4xi32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @all_gather(%arg0: tensor<4xi32>) -> tensor<4xi32> {
    %0 = "rp.all_gather"(%arg0) <{all_gather_dim = 0 : i64, replica_groups = dense<0> : tensor<1x1xi64>}> : (tensor<4xi32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @replica_id() -> tensor<ui32> {
    %0 = rp.replica_id : tensor<ui32>
    return %0 : tensor<ui32>
  }
}
