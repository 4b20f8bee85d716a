// RUN: rp-opt %s --rp-round=format=e5m2 | FileCheck %s --check-prefix=ALL
// RUN: rp-opt %s --rp-round='format=bf16 at=contractions,inputs' | FileCheck %s --check-prefix=DOT
// RUN: rp-opt %s --rp-round='format=e4m3 at=existing' | FileCheck %s --check-prefix=OLD --implicit-check-not=format
// RUN: rp-opt %s --rp-round='format=e4m3 at=op:stablehlo.reduce,loc:^la{1,2}yer' | FileCheck %s --check-prefix=NAMED
// RUN: not rp-opt %s --rp-round='format=e4m3 at=inputs,op:tanh' 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: not rp-opt %s --rp-round='format=e4m3 at=outputs' 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: rp-opt %s --rp-accumulate=format=f16 | FileCheck %s --check-prefix=SUM

func.func @main(%x: tensor<4x4xf32>) -> tensor<4xf32> {
  %zero = rp.constant dense<0.0> : tensor<f32>
  %t = rp.transpose %x, dims = [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %d = rp.dot %x, %t : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32> loc("layer")
  %r = rp.reduce_precision %d, format = e8m7 : tensor<4x4xf32>
  %s = rp.reduce(%r init: %zero) applies rp.add across dimensions = [1] : (tensor<4x4xf32>, tensor<f32>) -> tensor<4xf32>
  return %s : tensor<4xf32>
}

// Neither the initial value nor the moved elements are rounded.
// ALL: %[[X:.*]] = rp.reduce_precision %arg0, format = e5m2
// ALL-NEXT: %[[ZERO:.*]] = rp.constant
// ALL-NEXT: %[[T:.*]] = rp.transpose %[[X]]
// ALL-NEXT: rp.dot %[[X]], %[[T]]
// ALL-NEXT: format = e5m2
// ALL: %[[S:.*]] = rp.reduce({{.*}} init: %[[ZERO]]) applies rp.add
// ALL-NEXT: rp.reduce_precision %[[S]], format = e5m2

// DOT: %[[X:.*]] = rp.round %arg0, format = "bf16"
// DOT: %[[T:.*]] = rp.transpose
// DOT-NEXT: %[[R:.*]] = rp.round %[[T]]
// DOT-NEXT: rp.dot %[[X]], %[[R]]

// OLD: format = e4m3

// NAMED: rp.dot %arg0
// NAMED-NEXT: format = e4m3
// NAMED-NEXT: format = e8m7
// NAMED-NEXT: rp.reduce(
// NAMED-NEXT: format = e4m3

// NONE: error: the site 'op:tanh' matches no float value
// UNKNOWN: error: unknown site 'outputs'; the sites are

// SUM: rp.dot {{.*}} {accumulate = #rp.format<"f16">, rp.origin = #loc}
// SUM: reducer
// SUM-NEXT: %[[A:.*]] = rp.add
// SUM-NEXT: rp.round %[[A]] exact add ({{.*}}), format = "f16"
