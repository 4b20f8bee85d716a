"""Runs programs with `--device=cuda`: on test/cuda, which stands in for the driver, or with RP_TEST_GPU=1 on a GPU."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tools import BIN, assert_same, run_jax

IS_REAL = bool(os.environ.get("RP_TEST_GPU"))
emulated_only = pytest.mark.skipif(IS_REAL, reason="it needs the emulator's devices or its trace")
# The emulator's devices.
DEVICES = {"h100": "cuda:0", "a100": "cuda:1", "l40": "cuda:2", "b200": "cuda:3", "v100": "cuda:4", "p100": "cuda:5"}


def assemble(path):
    """NVIDIA's assembler, which comes with PyTorch's Triton, must take the PTX without a word."""
    ptxas = (
        shutil.which("ptxas") or Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"
    )
    (target,) = re.findall(r"^\.target (\w+)", path.read_text(), re.MULTILINE)
    # CUDA 13 no longer makes code for a V100.
    command = [ptxas, "-O1", f"-arch={target.replace('sm_70', 'sm_75')}", path, "-o", path.with_suffix(".cubin")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@contextlib.contextmanager
def driver():
    """For the processes that start meanwhile. Afterwards, it has their `ptx` and their `calls` of the driver."""
    trace = SimpleNamespace()
    with tempfile.TemporaryDirectory() as folder:
        emulator = {"LD_LIBRARY_PATH": str(BIN.parent / "test/cuda"), "RP_CUDA_TRACE": folder}
        with mock.patch.dict(os.environ, {} if IS_REAL else emulator):
            yield trace
        modules, calls = list(Path(folder).glob("*.ptx")), Path(folder, "calls")
        for module in modules:
            assemble(module)
        trace.ptx = "".join(module.read_text() for module in modules)
        lines = calls.read_text().splitlines() if calls.exists() else []
        trace.calls = [(name, int(amount), int(stream)) for name, amount, stream in map(str.split, lines)]
        trace.amounts = lambda wanted: [amount for name, amount, _ in trace.calls if name == wanted]


def assert_same_on_gpu(function, *inputs, flags=(), device="h100", form=None):
    wanted = run_jax(function, *inputs, flags=flags, form=form)
    with driver() as trace:
        got = run_jax(
            function, *inputs, flags=[*flags, f"--device={'cuda' if IS_REAL else DEVICES[device]}"], form=form
        )
    for mine, theirs in zip(got, wanted, strict=True):
        assert_same(mine, theirs)
    return trace
