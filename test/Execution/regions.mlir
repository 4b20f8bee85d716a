// What JAX does not emit: map, regions that use outer values, and integer powers.
// RUN: rp-run %s --verify-each | FileCheck %s
// RUN: rp-run %s --verify-each --optimize=false | FileCheck %s

// CHECK: tensor<4xi32> [-18, -7, 4, 15]
// CHECK: tensor<i32> -2099
// CHECK: tensor<4xi32> [0, -1, 1, 1]
func.func @main() -> (tensor<4xi32>, tensor<i32>, tensor<4xi32>) {
  %c = rp.constant dense<[-2, -1, 0, 1]> : tensor<4xi32>
  %t = rp.constant dense<10> : tensor<i32>
  %x, %ten = rp.optimization_barrier %c, %t : tensor<4xi32>, tensor<i32>
  // 10 x + x + 4
  %0 = "rp.map"(%x, %x) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %four = rp.constant dense<4> : tensor<i32>
    %p = rp.multiply %a, %ten : tensor<i32>
    %s = rp.add %p, %b : tensor<i32>
    %r = rp.add %s, %four : tensor<i32>
    rp.return %r : tensor<i32>
  }) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  // In index order: (((0 - 2) 10 - 1) 10 + 0) 10 + 1
  %zero = rp.constant dense<0> : tensor<i32>
  %1 = rp.reduce(%x init: %zero) across dimensions = [0] : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
    reducer(%a: tensor<i32>, %b: tensor<i32>) {
      %p = rp.multiply %a, %ten : tensor<i32>
      %s = rp.add %p, %b : tensor<i32>
      rp.return %s : tensor<i32>
    }
  %2 = rp.power %x, %x : tensor<4xi32>
  return %0, %1, %2 : tensor<4xi32>, tensor<i32>, tensor<4xi32>
}
