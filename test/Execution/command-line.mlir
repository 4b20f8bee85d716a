// RUN: rp-run %s --entry=pair --benchmark=3 | FileCheck %s
// CHECK: tensor<2xi4> [-8, 7]
// CHECK-NEXT: tensor<complex<f32>> (1.5, -2)
// CHECK-NEXT: {"compile_ms": {{[0-9.]+}}, "run_ms": {{[0-9.]+}}}

// RUN: not rp-run %s 2>&1 | FileCheck %s --check-prefix=INPUTS
// INPUTS: 'main' expects 1 inputs ('tensor<4xf32>'), but found 0
// RUN: not rp-run %s --entry=pair --output=%t.npy 2>&1 | FileCheck %s --check-prefix=OUTPUTS
// OUTPUTS: 'pair' has 2 results ({{.*}}), but found 1 outputs
// RUN: not rp-run %s --output=%t/missing/y.npy 2>&1 | FileCheck %s --check-prefix=FOLDER
// FOLDER: y.npy': No such file or directory
// RUN: not rp-run %s --entry=other 2>&1 | FileCheck %s --check-prefix=ENTRY
// ENTRY: there is no function 'other'; the program has main, pair
// RUN: not rp-run %s --round=fp8 2>&1 | FileCheck %s --check-prefix=FORMAT
// FORMAT: {{^}}error: unknown format 'fp8'; did you mean f8E4M3FN or f8E5M2?
// RUN: not rp-run %s --accumulate=nvfp4 2>&1 | FileCheck %s --check-prefix=BLOCK
// BLOCK: cannot accumulate in 'nvfp4': a running sum is one value
// RUN: not rp-run %s --round-at=inputs 2>&1 | FileCheck %s --check-prefix=SITES
// SITES: --round-at needs --round
// RUN: not rp-run %s --cpu=z80 2>&1 | FileCheck %s --check-prefix=CPU
// CPU: unknown CPU 'z80'

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

func.func @pair() -> (tensor<2xi4>, tensor<complex<f32>>) {
  %x = rp.constant dense<[-100.0, 100.0]> : tensor<2xf32>
  %0 = rp.convert %x : (tensor<2xf32>) -> tensor<2xi4>
  %1 = rp.constant dense<(1.5, -2.0)> : tensor<complex<f32>>
  return %0, %1 : tensor<2xi4>, tensor<complex<f32>>
}
