// RUN: rp-opt %s --rp-simplify | FileCheck %s

// CHECK: #[[ALL:.*]] = affine_map<() -> (8)>
// CHECK: rp.sizes = [#rp.size<stand_in = 521, value = #[[ALL]]>]
// CHECK: "rp.if"
// CHECK: rp.custom_call @rp.set_size.521
// CHECK: %[[ROWS:.*]] = "rp.gather"(%arg0, {{.*}} -> tensor<521x64xf32>
// CHECK: %[[PRODUCT:.*]] = rp.dot_general %[[ROWS]], %arg1
// CHECK: "rp.scatter"(%arg3, %{{.*}}, %[[PRODUCT]])
// CHECK: rp.return %arg3
module attributes {rp.takes_sizes} {
  func.func @main(%x: tensor<8x64xf32>, %w: tensor<64x64xf32>, %mask: tensor<8xi1>, %other: tensor<8x64xf32>)
      -> tensor<8x64xf32> {
    %0 = rp.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<8x64xf32>, tensor<64x64xf32>) -> tensor<8x64xf32>
    %1 = rp.broadcast_in_dim %mask, dims = [0] : (tensor<8xi1>) -> tensor<8x64xi1>
    %2 = rp.select %1, %0, %other : tensor<8x64xi1>, tensor<8x64xf32>
    return %2 : tensor<8x64xf32>
  }
}
