// RUN: rp-opt %s --rp-assign-units --rp-to-lrp --lrp-assign-buffers > %t
// RUN: rp-opt %t --lrp-to-gpu=chip=90 | FileCheck %s --check-prefix=OWN
// RUN: rp-opt %t --lrp-to-gpu=chip=80 | FileCheck %s --check-prefix=OTHER --implicit-check-not=inline_asm
// RUN: rp-opt %t --lrp-to-gpu --convert-scf-to-cf --rp-gpu-to-nvvm --reconcile-unrealized-casts \
// RUN:   | mlir-opt --nvvm-attach-target='chip=sm_90 features=+ptx84' --gpu-module-to-binary=format=isa | FileCheck %s --check-prefix=PTX

// OWN: llvm.inline_asm {{.*}} "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
// OTHER: math.trunc {{.*}}f64
// PTX: gpu.binary @kernels
// PTX-SAME: .entry kernel_0
// PTX-SAME: mma.sync.aligned.m16n8k16
// PTX-SAME: sqrt.rn.f32
func.func @main(%x: tensor<64x64xbf16>) -> tensor<64x64xf32> {
  %0 = rp.dot %x, %x {accumulate = "h100"} : (tensor<64x64xbf16>, tensor<64x64xbf16>) -> tensor<64x64xf32>
  %1 = rp.sqrt %0 : tensor<64x64xf32>
  return %1 : tensor<64x64xf32>
}
