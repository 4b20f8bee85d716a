// The passes from one dialect to another, and their manual.

#ifndef RP_CONVERSION_PASSES_TD
#define RP_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar RP_CpuOption = Option<"cpu", "cpu", "std::string", "",
                             "The CPU to generate code for; by default the host">;
class RP_TargetPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let options = [RP_CpuOption];
}

defvar RP_UpstreamDialects = ["::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::mlir::vector::VectorDialect", "::rp::RPDialect"];

defvar RP_KernelDialects = ["::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect", "::rp::RPDialect"];

def RPToLRPPass : Pass<"rp-to-lrp", "::mlir::ModuleOp"> {
  let summary = "Turn each `rp` op into its `lrp` twin";
  let description = [{
    Turns results into trailing output arguments, and allocates a
    buffer for each other value. Loop state, `dynamic_update_slice` and `scatter`
    work in place where nothing else reads the old contents. A dot with its
    scaling and bias becomes `lrp.gemm_bias`. Calls are kept, except that calls
    in the region of a twin are inlined, because that region has no buffers to pass.

    ```mlir
    func.func @f(%x: memref<8xf32> {lrp.param = 0 : index},
                 %y: memref<8xf32> {lrp.output = 0 : index}) {
      lrp.negate(%x, %y) : memref<8xf32>, memref<8xf32>
      return
    }
    ```
  }];
  let dependentDialects = ["::rp::lrp::LRPDialect"];
}

def RPToLinalgPass : Pass<"rp-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Turn `rp` ops into upstream ops on tensors";
  let description = [{
    Most ops become a `linalg.generic` of `arith`, `math` and `scf` on scalars,
    with rp's roundings and its order of summation. Ops of other dialects, and all
    types, are left unchanged. Collectives and checks are refused.

    ```mlir
    %0 = rp.negate %x : tensor<?xf32>
    // becomes
    %0 = linalg.generic {...} ins(%x : tensor<?xf32>) outs(%empty : tensor<?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %1 = arith.negf %in : f32
      linalg.yield %1 : f32
    } -> tensor<?xf32>
    ```
  }];
  let dependentDialects = RP_UpstreamDialects # ["::mlir::complex::ComplexDialect"];
}

def RPToArithPass : Pass<"rp-to-arith"> {
  let summary = "Turn each rounding into `arith` ops, and leave all other ops unchanged";
  let description = [{
    Lowers `rp.reduce_precision`, `rp.round` and `rp.format`, within the regions of
    any other dialect's ops. A rounding of a scalar or a vector becomes `arith` and
    `math` ops of the same shape. A rounding of a tensor becomes a `linalg.generic`
    of those ops. A stochastic rounding counts its runs in a `memref.global`, so
    the pass must then run on a module.
  }];
  let dependentDialects = RP_UpstreamDialects;
}

def LRPToVectorPass : RP_TargetPass<"lrp-to-vector"> {
  let summary = "Turn each `lrp` op into loops over vectors";
  let description = [{
    Each twin becomes a call of a kernel function; equal twins share one. Buffers
    become flat memrefs of the integers or floats that store their elements. A
    function that has other dialects' ops too, or is called, keeps those ops and
    its signature, and allocates the workspace that a sort needs.
  }];
  let options = [RP_CpuOption,
                 Option<"optimize", "optimize", "bool", "true",
                        "If false, a tensor core's sums are computed directly from their definition, without packing">];
  let dependentDialects = RP_KernelDialects;
}

def LRPToGPUPass : Pass<"lrp-to-gpu", "::mlir::ModuleOp"> {
  let summary = "Turn each `lrp` op into launches of GPU kernels";
  let description = [{
    The kernels go into one `gpu.module`, for `--rp-gpu-to-nvvm`.
    A function stays on the host with its loops and branches,
    and its buffers are assumed to be in GPU memory, aligned to 16 bytes. Work that
    only the host can do runs on copies made by `gpu.memcpy`. That work is
    checks, collectives, and the `--lrp-to-vector` kernels for twins that need SLEEF.

    ```mlir
    gpu.launch_func @kernels::@kernel_0 blocks in (%c4, %c1, %c1) threads in (%c256, %c1, %c1)
        args(%x : memref<4096xf32>, %y : memref<4096xf32>)
    ```
  }];
  let options = [Option<"chip", "chip", "unsigned", "90",
                        "The compute capability, such as 90 for an H100, whose tensor cores may be used">,
                 RP_CpuOption,
                 Option<"optimize", "optimize", "bool", "true",
                        "If false, a tensor core's sums are computed directly from their definition, without tiling">];
  let dependentDialects = RP_KernelDialects # ["::mlir::gpu::GPUDialect"];
}

def MathToSleefPass : RP_TargetPass<"rp-math-to-sleef"> {
  let summary = "Turn transcendental `math` ops into calls of SLEEF's vector functions";
  let description = "The pass uses the SLEEF functions that give the same bits at every vector width.";
  let dependentDialects = ["::mlir::func::FuncDialect", "::mlir::vector::VectorDialect"];
}

def SCFToRuntimePass : Pass<"rp-scf-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Hand the loops of `--lrp-to-vector` to rp's runtime";
  let description = [{
    The JIT runs this pass in place of `--convert-scf-to-openmp`. Each `scf.parallel`
    whose body calls a task becomes a call of `rp_dispatch`. Each `scf.while` that
    might not end asks `rp_proceed` before it goes on, so that a run can be stopped.
    `Runtime/CallingConvention.h` describes both functions.

    ```mlir
    scf.parallel (%i) = (%c0) to (%c8) step (%c1) { ... func.call @task(%x, %y, %number) ... }
    // becomes, once the addresses of %x and %y are stored in %arguments,
    func.call @rp_dispatch(%watchdog, %caller, %task, %arguments, %c8) : ...
    ```
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
                           "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect"];
}

def VectorToLLVMPass : Pass<"rp-vector-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Turn kernels into the LLVM dialect";
  let description = [{
    Applies upstream's patterns for arith, cf, func, math, memref, OpenMP and
    vector in one conversion. Each memref argument becomes a bare pointer.
  }];
  let options = [Option<"convertsOpenMP", "openmp", "bool", "true", "Convert OpenMP's ops too">];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def GPUToNVVMPass : Pass<"rp-gpu-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Turn the kernels in each `gpu.module` into the LLVM and NVVM dialects";
  let description = [{
    Applies upstream's patterns, as `--convert-gpu-to-nvvm` does with bare pointers.
    But `math` ops become instructions, so that nothing needs CUDA's libdevice.
  }];
}

#endif // RP_CONVERSION_PASSES_TD
