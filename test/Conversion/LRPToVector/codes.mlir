// RUN: rp-opt %s --split-input-file --rp-fuse --rp-to-lrp --lrp-assign-buffers --lrp-to-vector=cpu=x86-64-v3 | FileCheck %s
// RUN: rp-opt %s --split-input-file --rp-fuse --rp-to-lrp --lrp-assign-buffers --lrp-to-vector=cpu=znver4 | FileCheck %s --check-prefix=VNNI

// 4-bit codes are read where they are stored, and are multiplied as bytes. Only a block's sums become floats.
// CHECK-LABEL: func.func @row
// CHECK-NOT: call @transpose_i4
// CHECK-NOT: arith.sitofp
// CHECK-COUNT-4: llvm.x86.avx2.pmadd.ub.sw
// CHECK: arith.sitofp {{.*}} vector<4xi32> to vector<4xf32>
// CHECK-NOT: arith.sitofp
// CHECK-NOT: call @transpose_i4
// VNNI-LABEL: func.func @row
// VNNI: llvm.x86.avx512.vpdpbusd.512
func.func @row(%x: tensor<128xi8>, %bytes: tensor<64x64xui8>, %xs: tensor<4xf32>, %ws: tensor<64x4xf32>)
    -> tensor<64xf32> {
  %w = rp.unpack %bytes, format = "int4" : (tensor<64x64xui8>) -> tensor<64x128xi8>
  %0 = rp.dot %w, %x scales(%ws, %xs) {lhs_groups = array<i64: 1, 32>, rhs_groups = array<i64: 32>}
      : (tensor<64x128xi8>, tensor<128xi8>, tensor<64x4xf32>, tensor<4xf32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// -----

// Two products of 8-bit codes could overflow 16 bits, so AVX2 widens the codes first.
// CHECK-LABEL: func.func @tile
// CHECK-NOT: llvm.x86.avx2.pmadd.ub.sw
// CHECK: arith.muli {{.*}} vector<16xi32>
// CHECK-NOT: llvm.x86.avx2.pmadd.ub.sw
// VNNI-LABEL: func.func @tile
// VNNI: llvm.x86.avx512.vpdpbusd.512
func.func @tile(%x: tensor<64x128xi8>, %s: tensor<64x4xf32>) -> tensor<64x64xf32> {
  %0 = rp.dot_general %x, %x, contracting_dims = [1] x [1] scales(%s, %s)
      {lhs_groups = array<i64: 1, 32>, rhs_groups = array<i64: 1, 32>}
      : (tensor<64x128xi8>, tensor<64x128xi8>, tensor<64x4xf32>, tensor<64x4xf32>) -> tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}
