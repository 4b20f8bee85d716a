"""No pass recurses as deep as a program is long."""

import os
import subprocess

import numpy as np
import pytest

from tools import BIN

LENGTH = 3001
TYPE, SCALAR = "tensor<1x4xf32>", "tensor<f32>"
SAME = f"({TYPE}) -> {TYPE}"
X = np.float32([[1, 2, 3, 4]])


def chain(step, first="%x"):
    """Ops from `first` to %last; `step(i, previous)` is the text of one."""
    names = [first, *(f"%v{i}" for i in range(LENGTH - 1)), "%last"]
    return "\n".join(f"{names[i + 1]} = {step(i, names[i])}" for i in range(LENGTH))


def broadcast(i, x):
    sizes = ["1x4", "4x1"]
    if i == LENGTH - 1:
        return f"rp.reshape {x} : ({TYPE}) -> {TYPE}"
    return f"rp.broadcast_in_dim {x}, dims = [1, 0] : (tensor<{sizes[i % 2]}xf32>) -> tensor<{sizes[1 - i % 2]}xf32>"


def shrink(i, x):
    size = LENGTH + 4 - i
    return f"rp.slice {x} [0:1, 1:{size}] : (tensor<1x{size}xf32>) -> tensor<1x{size - 1}xf32>"


ZERO = f"%zero = rp.constant dense<0.0> : {SCALAR}\n%index = rp.constant dense<0> : tensor<i32>\n"
BRANCH = "{{ %c = rp.constant dense<{}.0> : " + TYPE + "\n rp.return %c : " + TYPE + " }}"
PROGRAMS = {
    "reverses": (chain(lambda _, x: f"rp.reverse {x}, dims = [1] : {TYPE}"), X[:, ::-1]),
    "broadcasts": (chain(broadcast), X),
    "slices": (
        f"%wide = rp.pad %x, %zero, low = [0, {LENGTH}], high = [0, 0], interior = [0, 0]"
        f" : ({TYPE}, {SCALAR}) -> tensor<1x{LENGTH + 4}xf32>\n" + chain(shrink, "%wide"),
        X,
    ),
    "dynamic_slices": (
        chain(
            lambda _, x: (
                f"rp.dynamic_slice {x}, %index, %index, sizes = [1, 4] : ({TYPE}, tensor<i32>, tensor<i32>) -> {TYPE}"
            )
        ),
        X,
    ),
    "negations": (chain(lambda _, x: f"rp.negate {x} : {TYPE}"), -X),
    "region": (
        f'%r = "rp.map"(%x) <{{dimensions = array<i64: 0, 1>}}> ({{ ^bb0(%e: {SCALAR}):\n'
        + chain(lambda _, x: f"rp.add {x}, %e : {SCALAR}", "%e").replace("%last", "%end")
        + f"\nrp.return %end : {SCALAR} }}) : {SAME}\n%last = rp.copy %r : {TYPE}",
        X * (LENGTH + 1),
    ),
    "branches": (
        '%n = rp.constant dense<777> : tensor<i32>\n%last = "rp.case"(%n) ('
        + ", ".join(BRANCH.format(i // 111) for i in range(LENGTH))
        + f") : (tensor<i32>) -> {TYPE}",
        np.full_like(X, 7),
    ),
}


def on_small_stack(name, *arguments):
    command = ["sh", "-c", 'ulimit -s 2048 && exec "$@"', "sh", BIN / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LD_PRELOAD": ""})


def save(folder, body):
    path = folder / "long.mlir"
    path.write_text(f"func.func @main(%x: {TYPE}) -> {TYPE} {{\n{ZERO}{body}\nreturn %last : {TYPE}\n}}")
    return path


@pytest.mark.parametrize("name", PROGRAMS)
def test_long_programs_run(tmp_path, name):
    body, wanted = PROGRAMS[name]
    path = save(tmp_path, body)
    np.save(tmp_path / "x.npy", X)
    result = on_small_stack(
        "rp-run", path, f"--input={tmp_path}/x.npy", f"--output={tmp_path}/y.npy", "--round=f16", "--round-at=inputs"
    )
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), wanted)
    passes = ["--rp-cost", f"--rp-graph=output={tmp_path}/graph", "--rp-fuse", "--rp-to-lrp", "--lrp-to-vector"]
    assert on_small_stack("rp-opt", path, *passes).returncode == 0


def test_a_fusion_that_is_too_deep_is_refused(tmp_path):
    body = chain(lambda _, x: f"rp.negate {x} : {TYPE}", "%y").replace("%last", "%end")
    path = save(tmp_path, f"%last = rp.fusion(%x) {{ ^bb0(%y: {TYPE}):\n{body}\nrp.return %end : {TYPE} }} : {SAME}")
    result = on_small_stack("rp-opt", path, "--rp-to-lrp", "--lrp-to-vector")
    assert result.returncode == 1 and "ends a chain of more than 1024 ops" in result.stderr
