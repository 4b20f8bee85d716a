// RUN: rp-opt %s --rp-mark-backward-contractions | FileCheck %s

!m = tensor<4x4xf32>

func.func @main(%x: !m, %w: !m {rp.weight}, %g: !m {rp.gradient}) {
  // A value that is computed from a weight alone counts as a weight.
  %scaled = rp.negate %w {rp.user_op = 0} : !m
  // CHECK: rp.dot {{.*}} {rp.user_op = 1 : i64}
  %layer = rp.dot %x, %scaled {rp.user_op = 1} : (!m, !m) -> !m
  %scores = rp.dot %layer, %x {rp.user_op = 2} : (!m, !m) -> !m
  %with = rp.dot %x, %w {rp.user_op = 3} : (!m, !m) -> !m
  %without = rp.dot %x, %x {rp.user_op = 3} : (!m, !m) -> !m

  // CHECK: {rp.backward, rp.user_op = 1 : i64, rp.weighted}
  %0 = rp.dot %x, %g {rp.backward, rp.user_op = 1} : (!m, !m) -> !m
  // CHECK: {rp.attention, rp.backward, rp.user_op = 2 : i64}
  %1 = rp.dot %x, %g {rp.backward, rp.user_op = 2} : (!m, !m) -> !m
  // The forward contractions disagree.
  // CHECK: {rp.backward, rp.user_op = 3 : i64}
  %2 = rp.dot %x, %g {rp.backward, rp.user_op = 3} : (!m, !m) -> !m
  // There is no forward contraction.
  // CHECK: {rp.backward, rp.user_op = 4 : i64}
  %3 = rp.dot %x, %g {rp.backward, rp.user_op = 4} : (!m, !m) -> !m
  return
}
