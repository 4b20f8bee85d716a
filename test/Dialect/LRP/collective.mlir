// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @all_reduce(%arg0: memref<4xi32>, %arg1: memref<4xi32>) {
    lrp.all_reduce(%arg0, %arg1) attributes {replica_groups = dense<0> : tensor<1x1xi64>} {
    ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>):
      %0 = rp.add %arg2, %arg3 : tensor<i32>
      rp.return %0 : tensor<i32>
    } : memref<4xi32>, memref<4xi32>
    return
  }
  func.func @all_gather(%arg0: memref<4xi32>, %arg1: memref<4xi32>) {
    lrp.all_gather(%arg0, %arg1) {all_gather_dim = 0 : i64, replica_groups = dense<0> : tensor<1x1xi64>} : memref<4xi32>, memref<4xi32>
    return
  }
  func.func @replica_id(%arg0: memref<ui32>) {
    lrp.replica_id(%arg0) : memref<ui32>
    return
  }
}
