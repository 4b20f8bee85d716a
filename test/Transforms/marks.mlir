// RUN: rp-opt %s --split-input-file --rp-round='format=e5m2 at=all,inputs,loc:step' | FileCheck %s

// CHECK-LABEL: @steps
// CHECK-NEXT: %[[T:.*]] = rp.transpose %arg0
// CHECK-NEXT: %[[R:.*]] = rp.reduce_precision %[[T]]
// CHECK-NEXT: %[[S:.*]] = rp.add %[[R]], %arg1
// CHECK-NEXT: %[[E:.*]] = rp.exponential %[[S]]
// CHECK-NEXT: rp.reduce_precision %[[E]]
func.func @steps(%x: tensor<2x3xf32> loc(fused<"rp.transposed">["x"]),
                 %saved: tensor<3x2xf32> loc(fused<"rp.inside">["step"])) -> tensor<3x2xf32> {
  %0 = rp.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32> loc("x")
  %1 = rp.add %0, %saved : tensor<3x2xf32> loc(fused<"rp.inside">["step"])
  %2 = rp.exponential %1 : tensor<3x2xf32> loc("step")
  return %2 : tensor<3x2xf32>
}

// -----

// CHECK-LABEL: @piece
// CHECK-NEXT: return
module {
  func.func @piece(%x: tensor<2xi32>) -> tensor<2xi32> {
    return %x : tensor<2xi32>
  }
} loc(fused<"rp.piece">["piece"])
