// RUN: rp-translate %s --import-stablehlo --mlir-print-local-scope | FileCheck %s --implicit-check-not=call --implicit-check-not=private
// RUN: rp-opt %s --rp-remove-unused | FileCheck %s --check-prefix=TRIMMED

// The importer gives each layer's ops its own names.
// CHECK: rp.tanh {{.*}}"h.1.act/tanh"("model.py":3:0)
// CHECK: rp.negate {{.*}}"h.10/neg"
// CHECK: rp.tanh {{.*}}"h.2.act/tanh"("model.py":3:0)
// CHECK: rp.negate {{.*}}"h.10/neg"

// TRIMMED: @main(%[[X:[^:]*]]: tensor<4xf32>) ->
// TRIMMED-NEXT: %[[A:.*]] = call @[[LAYER:.*]](%[[X]]) {rp.layer = "h.1"}
// TRIMMED-NEXT: call @[[LAYER]](%[[A]]) {rp.layer = "h.2"}
// TRIMMED: func.func private @[[LAYER]](
// TRIMMED-NEXT: rp.tanh
// TRIMMED-NEXT: return
// TRIMMED-NOT: func.func
!T = tensor<4xf32>
func.func @main(%x: !T, %y: !T) -> !T {
  %0:2 = call @layer(%x, %y) {rp.layer = "h.1"} : (!T, !T) -> (!T, !T)
  %1:2 = call @layer(%0#0, %y) {rp.layer = "h.2"} : (!T, !T) -> (!T, !T)
  return %1#0 : !T
}

func.func private @layer(%x: !T, %y: !T) -> (!T, !T) attributes {rp.layer = "h.1"} {
  %0 = rp.tanh %x {rp.origin = loc("h.1.act/tanh"("model.py":3:0))} : !T
  %1 = rp.negate %y {rp.origin = loc("h.10/neg")} : !T
  return %0, %1 : !T, !T
}
