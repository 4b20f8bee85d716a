// RUN: rp-opt %s --split-input-file --verify-diagnostics --rp-check-sizes | FileCheck %s

// A stated shape becomes a condition: here, that m is n + 1.
// CHECK: rp.sizes = [#rp.size<name = "n", stand_in = 521>, #rp.size<name = "m", stand_in = 523>
// CHECK-SAME: least = 0, most = 0>
// CHECK: rp.size 1042 : tensor<i64>
module attributes {rp.sizes = [#rp.size<name = "n", stand_in = 521>, #rp.size<name = "m", stand_in = 523>]} {
  func.func @main(%x: tensor<521xf32>, %y: tensor<1xf32>) -> (tensor<523xf32>, tensor<i64>) {
    %0 = rp.concatenate %x, %y, dim = 0 {rp.shape = array<i64: 523>} : (tensor<521xf32>, tensor<1xf32>) -> tensor<523xf32>
    %1 = rp.size 1042 : tensor<i64>
    return %0, %1 : tensor<523xf32>, tensor<i64>
  }
}

// -----

module attributes {rp.sizes = [#rp.size<stand_in = 521>]} {
  func.func @main(%x: tensor<521xf32>, %y: tensor<1xf32>) -> tensor<522xf32> {
    // expected-error @below {{cannot add symbolic sizes without a stated shape}}
    %0 = rp.concatenate %x, %y, dim = 0 : (tensor<521xf32>, tensor<1xf32>) -> tensor<522xf32>
    return %0 : tensor<522xf32>
  }
}

// -----

// expected-error @below {{needs its own prime from 521}}
module attributes {rp.sizes = [#rp.size<stand_in = 600>]} {
}
