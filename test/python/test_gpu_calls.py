"""What surrounds a GPU's kernels: the driver, memory, copies, streams and studies."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from gpus import DEVICES, assert_same_on_gpu, driver, emulated_only
from tools import BIN, normal, save_inputs, tool

CHECKED = """func.func @main() {
  %x = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %y = stablehlo.optimization_barrier %x : tensor<3xf32>
  %sum = stablehlo.add %y, %y : tensor<3xf32>
  %wanted = stablehlo.constant dense<[2.0, 4.0, LAST]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%sum, %wanted) : (tensor<3xf32>, tensor<3xf32>) -> ()
  return
}"""
PASSING = CHECKED.replace("LAST", "6.0")


def refusal(name, *flags, text=PASSING):
    result = tool(name, "-", *flags, text=text, check=False)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="there is a driver")
def test_without_a_driver():
    assert "the device 'cuda' needs NVIDIA's driver, which was not found" in refusal("rp-run", "--device=cuda")


@pytest.mark.parametrize("device", ["gpu", "h100", "cuda:", "cuda:-1", "cuda:0x", "CUDA", ""])
def test_unknown_devices(device):
    assert f"unknown device '{device}' to run on; the choices are cpu, cuda" in refusal("rp-run", f"--device={device}")


@emulated_only
def test_devices_that_cannot_serve(tmp_path):
    with driver():
        assert "there is no device 'cuda:6'; the number of GPUs is 6" in refusal("rp-run", "--device=cuda:6")
        assert "compute capability 6.1, but rp needs 7.0" in refusal("rp-run", f"--device={DEVICES['p100']}")
        assert "runs on the device 'cpu' alone" in refusal("rp-compile", "--device=cuda", "-o", tmp_path / "f.o")


@emulated_only
def test_running_out_of_memory_gives_the_size():
    text = """func.func @main() -> tensor<1xi32> {
      %0 = stablehlo.iota dim = 0 : tensor<2000000000xi32>
      %1 = stablehlo.optimization_barrier %0 : tensor<2000000000xi32>
      %2 = stablehlo.slice %1 [5:6] : (tensor<2000000000xi32>) -> tensor<1xi32>
      return %2 : tensor<1xi32>
    }"""
    with driver():
        message = refusal("rp-run", "--device=cuda", text=text)
    # The iota, its copy and the result.
    assert "16,000,000,004 bytes of the GPU's memory are needed, but 4,294,967,296 of its" in message


def test_checks_see_the_gpus_values():
    with driver():
        tool("rp-run", "-", "--device=cuda", text=PASSING)
        assert "at index [2]: got 6, expected 7" in refusal(
            "rp-run", "--device=cuda", text=CHECKED.replace("LAST", "7.0")
        )


def test_the_host_steers_loops_and_branches():
    def function(x):
        x = lax.while_loop(lambda x: x.sum() < 999, lambda x: abs(x) * 2, x)
        return lax.switch(jnp.int32(x[0] > 0) + 1, [jnp.negative, jnp.exp, jnp.square], x)

    assert_same_on_gpu(function, normal(40), flags=["--round=bf16+stochastic"])


def test_sites_and_layers_have_the_cpus_errors(tmp_path):
    def layers(x, w):
        return jnp.tanh((jnp.tanh(x) * 1.5 + 512 - 512) @ w) @ w.T

    inputs = normal(16, 24), normal(24, 10)
    text, given = jax.jit(layers).lower(*inputs).as_text(), save_inputs(tmp_path, inputs)
    for name, *flags in [("rp-sweep", "--formats=bf16,mxfp4", "--sensitivity=bf16"), ("rp-explain", "--round=bf16")]:
        wanted = tool(name, "-", *given, *flags, text=text).stdout
        with driver():
            assert tool(name, "-", *given, *flags, "--device=cuda", text=text).stdout == wanted


def test_the_cache_keeps_ptx(tmp_path):
    for _ in range(2):
        assert_same_on_gpu(jnp.cumsum, normal(40), flags=[f"--cache={tmp_path}"])
        assert sum(b".entry" in entry.read_bytes() for entry in tmp_path.iterdir()) == 1


@emulated_only
@pytest.mark.parametrize(
    "name",
    [
        "arrays_stay_where_they_lie",
        "a_framework_with_a_pool_gives_the_results",
        "pytorchs_tensors_pass",
        "jaxs_arrays_pass",
        "jit_reads_jaxs_arrays_where_they_lie",
        "frozen_weights_are_uploaded_once",
        "programs_share_one_arena_and_leave_nothing",
        "ctrl_c_ends_a_loop",
        "a_study_keeps_its_weights_and_outputs_there",
    ],
)
def test_from_python(name):
    command = [sys.executable, Path(__file__).with_name("gpu_session.py"), name]
    with driver():
        subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": str(BIN.parent / "python")})
