// RUN: rp-opt %s --rp-plan-contractions --rp-fuse | FileCheck %s

!x = tensor<64x64xf32>

// CHECK-LABEL: @known
// CHECK-COUNT-2: rp.dot_general {{.*}}rp.bf16_factors
func.func @known(%x: !x, %narrow: tensor<64x64xf8E4M3FN>) -> (!x, !x) {
  %rounded = rp.reduce_precision %x, format = e8m7 : !x
  %view = rp.transpose %rounded, dims = [1, 0] : (!x) -> !x
  %widened = rp.convert %narrow : (tensor<64x64xf8E4M3FN>) -> !x
  %0 = rp.dot_general %rounded, %widened, contracting_dims = [1] x [0] : (!x, !x) -> !x
  %1 = rp.dot_general %view, %rounded, contracting_dims = [1] x [0] : (!x, !x) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @unknown
// CHECK-NOT: rp.bf16_factors
func.func @unknown(%x: !x) -> (!x, !x, !x, !x) {
  %rounded = rp.reduce_precision %x, format = e8m7 : !x
  %longer = rp.reduce_precision %x, format = e5m8 : !x
  %smaller = rp.reduce_precision %x, format = e9m7 : !x
  %scaled = rp.round %x, format = "f8E4M3FN+amax=3" : !x
  %0 = rp.dot_general %rounded, %x, contracting_dims = [1] x [0] {rp.bf16_factors} : (!x, !x) -> !x
  %1 = rp.dot_general %rounded, %longer, contracting_dims = [1] x [0] : (!x, !x) -> !x
  %2 = rp.dot_general %smaller, %rounded, contracting_dims = [1] x [0] : (!x, !x) -> !x
  %3 = rp.dot_general %scaled, %rounded, contracting_dims = [1] x [0] : (!x, !x) -> !x
  return %0, %1, %2, %3 : !x, !x, !x, !x
}
