// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @while(%arg0: tensor<i32>, %arg1: tensor<i32>) -> tensor<i32> {
    %0 = rp.while(%arg2 = %arg0) : tensor<i32> cond {
      %1 = rp.compare  LT, %arg2, %arg1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %1 : tensor<i1>
    } do {
      %1 = rp.add %arg2, %arg2 : tensor<i32>
      rp.return %1 : tensor<i32>
    }
    return %0 : tensor<i32>
  }
  func.func @if(%arg0: tensor<4xi32>, %arg1: tensor<i1>) -> tensor<4xi32> {
    %0 = "rp.if"(%arg1) ({
      rp.return %arg0 : tensor<4xi32>
    }, {
      %1 = rp.negate %arg0 : tensor<4xi32>
      rp.return %1 : tensor<4xi32>
    }) : (tensor<i1>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @case(%arg0: tensor<4xi32>, %arg1: tensor<i32>) -> tensor<4xi32> {
    %0 = "rp.case"(%arg1) ({
      rp.return %arg0 : tensor<4xi32>
    }, {
      %1 = rp.negate %arg0 : tensor<4xi32>
      rp.return %1 : tensor<4xi32>
    }) : (tensor<i32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @fusion(%arg0: tensor<4xi32>) -> tensor<4xi32> {
    %0 = rp.fusion(%arg0) {
    ^bb0(%arg1: tensor<4xi32>):
      %1 = rp.multiply %arg1, %arg1 : tensor<4xi32>
      %2 = rp.add %1, %arg1 : tensor<4xi32>
      rp.return %2 : tensor<4xi32>
    } : (tensor<4xi32>) -> tensor<4xi32>
    return %0 : tensor<4xi32>
  }
  func.func @custom_call(%arg0: tensor<4xi32>) {
    rp.custom_call @check.expect_eq(%arg0, %arg0) : (tensor<4xi32>, tensor<4xi32>) -> ()
    return
  }
}
