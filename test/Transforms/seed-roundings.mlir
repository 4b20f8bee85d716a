// RUN: rp-opt %s --rp-seed-roundings=seed=7 | FileCheck %s

func.func @main(%x: tensor<4xf32>, %p: tensor<i1>) -> tensor<4xf32> {
  // CHECK: rp.round %arg0, format = "bf16" :
  %0 = rp.round %x, format = bf16 : tensor<4xf32>
  // CHECK: rp.round {{.*}} {seed = 1 : i64, site = 4 : i64}
  %1 = rp.round %0, format = "bf16+stochastic" {seed = 1, site = 4} : tensor<4xf32>
  // CHECK: rp.while(%[[Y:.*]] = %{{.*}}, %[[COUNT:.*]] = %{{.*}}) : tensor<4xf32>, tensor<i64>
  %2 = rp.while(%y = %1) : tensor<4xf32> cond {
    rp.return %p : tensor<i1>
  } do {
    // CHECK: rp.round %[[Y]] (%[[COUNT]] : tensor<i64>), {{.*}} {seed = 7 : i64, site = 5 : i64}
    // CHECK: rp.add %[[COUNT]]
    %3 = rp.round %y, format = "f16+stochastic" : tensor<4xf32>
    rp.return %3 : tensor<4xf32>
  }
  return %2 : tensor<4xf32>
}
