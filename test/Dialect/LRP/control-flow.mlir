// Each op prints as it is written here, also by way of its generic form.
// RUN: %{round-trip}

module {
  func.func @while(%arg0: memref<i32>, %arg1: memref<i32>, %arg2: memref<i32>) {
    lrp.copy(%arg0, %arg2) : memref<i32>, memref<i32>
    %alloc = memref.alloc() : memref<i1>
    lrp.while(%alloc) {
      lrp.compare(%arg2, %arg1, %alloc) {comparison_direction = #rp<comparison_direction LT>} : memref<i32>, memref<i32>, memref<i1>
    }, {
      lrp.add(%arg2, %arg2, %arg2) : memref<i32>, memref<i32>, memref<i32>
    } : memref<i1>
    return
  }
  func.func @if(%arg0: memref<4xi32>, %arg1: memref<i1>, %arg2: memref<4xi32>) {
    lrp.if(%arg1) {
      lrp.copy(%arg0, %arg2) : memref<4xi32>, memref<4xi32>
    }, {
      lrp.negate(%arg0, %arg2) : memref<4xi32>, memref<4xi32>
    } : memref<i1>
    return
  }
  func.func @case(%arg0: memref<4xi32>, %arg1: memref<i32>, %arg2: memref<4xi32>) {
    lrp.case(%arg1) {
      lrp.copy(%arg0, %arg2) : memref<4xi32>, memref<4xi32>
    }, {
      lrp.negate(%arg0, %arg2) : memref<4xi32>, memref<4xi32>
    } : memref<i32>
    return
  }
  func.func @terminator() {
    lrp.terminator
  }
  func.func @fusion(%arg0: memref<4xi32>, %arg1: memref<4xi32>) {
    lrp.fusion(%arg0, %arg1) {
    ^bb0(%arg2: tensor<4xi32>):
      %0 = rp.multiply %arg2, %arg2 : tensor<4xi32>
      %1 = rp.add %0, %arg2 : tensor<4xi32>
      rp.return %1 : tensor<4xi32>
    } : memref<4xi32>, memref<4xi32>
    return
  }
  func.func @custom_call(%arg0: memref<4xi32>) {
    lrp.custom_call(%arg0, %arg0) {call_target_name = "check.expect_eq"} : memref<4xi32>, memref<4xi32>
    return
  }
}
