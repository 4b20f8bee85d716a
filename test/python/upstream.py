"""Runs what rp's conversions give on stock MLIR, in this process."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tools import tool

LLVM = Path(shutil.which("clang-22")).resolve().parent
BUFFERIZE = [
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map",
    "--buffer-results-to-out-params=modify-public-functions",
]
TO_LLVM = [
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-vector-to-llvm",
    "--convert-func-to-llvm=use-bare-ptr-memref-call-conv",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def pipe(text, *command):
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]
    return result.stdout


def call(text, inputs, like, arena=False):
    """Calls `@main` of a module in the LLVM dialect, and gives results of the shapes and types in `like`."""
    results = [np.zeros(result.shape, result.dtype) for result in like]
    arrays = [*(np.array(array, order="C") for array in inputs), *results, *[np.zeros(1 << 20, np.uint8)] * arena]
    with tempfile.TemporaryDirectory() as folder:
        libraries = [f"{LLVM}/../lib/libmlir_c_runner_utils.so", f"-Wl,-rpath,{LLVM}/../lib", "-lsleef", "-lm"]
        flags = ["-w", "-march=native", "-fopenmp", "-fPIC", "-shared", "-o", f"{folder}/main.so"]
        pipe(pipe(text, LLVM / "mlir-translate", "--mlir-to-llvmir"), LLVM / "clang", *libraries, *flags, "-xir", "-")
        ctypes.CDLL(f"{folder}/main.so").main(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
    return results


def run_upstream(text, inputs, like, conversion="--rp-to-linalg"):
    """Transcendentals are SLEEF's, as in rp's own kernels."""
    lowered = tool("rp-opt", conversion, "--rp-math-to-sleef", text=text).stdout
    return call(pipe(lowered, LLVM / "mlir-opt", "--inline", *BUFFERIZE, *TO_LLVM), inputs, like)
