"""Passes that are run one by one give the values of the whole pipeline."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rp_mlir as rp
from tools import assert_same, normal, program, tool
from upstream import call

X, KEY = normal(6, 40), np.uint32([1, 2])


@jax.jit
def block(x):
    return jnp.sort(jax.nn.relu(jnp.where(x > 1, x / 3, x) @ x.T @ x), 1).at[0].set(x.max(0))


def model(x, key):
    with jax.named_scope("first"):
        x = block(x) / 50
    with jax.named_scope("second"):
        x = block(x + jax.random.normal(jax.random.wrap_key_data(key), x.shape, x.dtype))
    return jax.lax.fori_loop(0, 2, lambda _, x: jax.nn.softmax(block(x) / 999), x), x.argmax(1)


@pytest.fixture(scope="module")
def text():
    lowered = jax.jit(model).lower(X, KEY).as_text(debug_info=True)
    return tool("rp-translate", "--import-stablehlo", "--mlir-print-debuginfo", text=lowered).stdout


@pytest.mark.parametrize("sites", ["all", "inputs", "contractions", "op:divide", "loc:second"])
def test_rounding_through_calls(text, sites):
    rounded = tool("rp-opt", f"--rp-round=format=f16 at={sites}", text=text).stdout
    assert rounded.count("call @block") == 3
    assert rounded.count("func.func private @block") == text.count("func.func private @block") + (sites == "loc:second")
    wanted = rp.compile(text, round="f16", round_at=sites)(X, KEY)
    for got, each in zip(rp.compile(rounded)(X, KEY), wanted, strict=True):
        assert_same(got, each)


@pytest.mark.parametrize("passes", [[], ["--rp-fuse"]])
def test_bufferizing_through_calls(text, passes):
    buffers = tool("rp-opt", "--rp-split-sums", *passes, "--rp-to-lrp", "--lrp-assign-buffers", text=text).stdout
    assert buffers.count("call @block") == 3 and "memref.alloc" not in buffers
    rest = ["--rp-math-to-sleef", "--convert-scf-to-cf", "--rp-vector-to-llvm", "--reconcile-unrealized-casts"]
    wanted = rp.compile(text)(X, KEY)
    lowered = tool("rp-opt", "--lrp-to-vector", *rest, text=buffers).stdout
    for got, each in zip(call(lowered, [X, KEY], wanted, arena=True), wanted, strict=True):
        assert_same(got, each)


@pytest.mark.parametrize("size", [4, 40, 300])
@pytest.mark.parametrize(
    "precision",
    [
        "",
        ", precision = [HIGHEST, HIGH]",
        ', precision = [HIGH, DEFAULT] {accumulate = "f16"}',
        ' {accumulate = "bf16+stochastic"}',
        ' {accumulate = "a100"}',
    ],
)
def test_a_plan_keeps_the_bits_whatever_its_method(size, precision):
    x = normal(size, size)
    text = program([f"rp.dot %x, %y{precision}"], x, x)
    planned = tool("rp-opt", "--rp-assign-units", "--rp-plan-contractions", text=text).stdout
    direct, count = re.subn(r"method = \w+", "method = direct", planned)
    assert count == 1
    wanted = rp.compile(text)(x, x)
    assert_same(rp.compile(planned)(x, x), wanted)
    assert_same(rp.compile(direct)(x, x), wanted)
