// RUN: rm -rf %t && mkdir %t && rp-compile %s -o %t/model.o && FileCheck %s --input-file=%t/model.h
// CHECK: #define MODEL_ARENA_BYTES 0
// CHECK: void model(
// CHECK-NEXT: const uint16_t *input0, /* tensor<1000000xbf16> */
// CHECK-NEXT: float *result0, /* tensor<1000000xf32> */
// CHECK-NEXT: void *arena);

// Kernels are local, so that several models link into one program.
// RUN: llvm-nm --defined-only --extern-only %t/model.o | FileCheck %s --check-prefix=SYMBOLS --implicit-check-not={{.}}
// SYMBOLS: {{^[0-9a-f]+}} T model

// RUN: rp-compile %s -o %t/arm.o --cpu=neoverse-n1 && llvm-objdump -d %t/arm.o | FileCheck %s --check-prefix=ARM
// ARM: file format elf64-littleaarch64
// ARM: fmul {{.*}}.4s

// RUN: not rp-compile %s -o %t/my-model.o 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: 'my-model' cannot be the name of a C function
func.func @main(%x: tensor<1000000xbf16>) -> tensor<1000000xf32> {
  %0 = rp.convert %x : (tensor<1000000xbf16>) -> tensor<1000000xf32>
  %1 = rp.tanh %0 : tensor<1000000xf32>
  return %1 : tensor<1000000xf32>
}
