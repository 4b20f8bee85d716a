"""The parts of scripts/check-gpu, on the emulator."""

import os
import subprocess
import sys

import pytest
import torch

import decoder
import gpu
from gpus import driver, emulated_only
from tools import BIN, ROOT, relative_error

pytestmark = emulated_only


def python(*arguments):
    with driver():
        environment = os.environ | {"PYTHONPATH": str(BIN.parent / "python")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=ROOT / "test/gpu", env=environment, capture_output=True, text=True)


def test_checks_run_by_name():
    result = python("bits.py", "round/mxfp4", "s[co][ar]*")
    assert result.returncode == 0 and result.stdout.endswith("\n3 passed, 0 failed\n"), result.stdout + result.stderr


def test_a_wrong_bit_and_a_crash_each_fail_alone(tmp_path):
    (tmp_path / "checks.py").write_text(f"""if True:
        import os, sys
        sys.path.insert(0, "{ROOT}/test/gpu")
        import numpy as np
        from cases import difference, main
        x = np.float32([0, np.nan])
        main("", dict(crash=os.abort, sign=lambda: difference(x, -x), nan=lambda: difference(x[1:], -x[1:])))""")
    result = python(tmp_path / "checks.py")
    assert result.returncode == 1 and result.stdout.endswith("1 passed, 2 failed\n")
    assert (
        "FAILED sign: 1 of 2 elements differ; (0,) is np.float32(0.0), and should be np.float32(-0.0)" in result.stdout
    )


@pytest.mark.parametrize("element", ["bf16", "f8E4M3FN"])
def test_the_comparison_with_cublas(element):
    # A NumPy statement of the H100's sums stands in for cuBLAS. A plain f32 sum must not pass for it.
    script = f"""if True:
        import sys
        sys.path.append("{ROOT}/test/python")
        import torch, units
        from cublas import compare
        dtype, unit = {{"bf16": (units.BF16, units.H100), "f8E4M3FN": (units.E4M3, units.H100_FP8)}}["{element}"]
        def model(x, w, is_fast):
            x, w = (each.float().numpy().astype(dtype) for each in (x, w))
            return torch.from_numpy(units.unit_dot(x, w.T, unit))
        for peer in model, lambda x, w, _: x.float() @ w.float().T:
            print(compare("h100", "{element}", peer, (80, 256, 24)))"""
    result = python("-c", script)
    assert result.stdout.startswith("None\non cpu, ") and "; on cuda, " in result.stdout, result.stdout + result.stderr


def test_the_benchmark_races_two_forms_of_one_model():
    torch.manual_seed(0)
    x, weights = torch.randn(9, decoder.WIDTH), decoder.random_weights(2)
    plain = decoder.in_pytorch(x, weights, lambda each: each)
    assert relative_error(gpu.compiled(x, weights)(x, *weights).numpy(), plain.numpy()) < 1e-5
    # The emulation has the scales of the OCP specification.
    rounded = decoder.in_pytorch(x, list(map(gpu.as_mxfp4, weights[:6])), gpu.as_mxfp4)
    ours = gpu.compiled(x, weights[:6], recipe={"weights": "mxfp4", "activations": "mxfp4"})(x, *weights[:6])
    assert relative_error(ours.numpy(), rounded.numpy()) < 0.01
