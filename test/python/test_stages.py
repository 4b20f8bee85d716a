"""A long chain of pointwise ops runs in stages, and gives the bits that each op gives on its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import assert_same, normal, tool


def chain(x):
    """Later stages read early values, directly and through booleans and integers."""
    first = jnp.tanh(x * 1.5 + 0.25)
    is_large, steps = first > 0.5, (first * 7).astype(np.int32)
    second = jnp.exp(-first * first) / (1.5 + first)
    third = jnp.sin(second.reshape(-1) * 3).reshape(x.shape)
    return jnp.where(is_large, third * first, jnp.tanh(third + x)) + steps.astype(x.dtype)


def depthwise(x, y):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, y, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=x.shape[-1])


PROGRAMS = {
    "a loop": (chain, [(131, 259)]),
    "short rows": (lambda x, y: chain(x[:, 1:-1] + y), [(2000, 13), (11,)]),
    "two results": (lambda x: (chain(x), jnp.tanh(x * 1.5 + 0.25)), [(20000,)]),
    "an update": (lambda x, y: lax.dynamic_update_slice(x, chain(y), (2, 1)), [(150, 150), (140, 141)]),
    "an epilogue": (lambda x, y: chain(x @ y), [(77, 300), (300, 613)]),
    "a narrow epilogue": (lambda x, y: chain(x @ y), [(3, 301, 40), (3, 40, 21)]),
    "a sum in the loop": (lambda x, y: chain((x[:, :, None] * y).sum(1)), [(150, 3), (3, 141)]),
    "a depthwise convolution": (lambda x, y: chain(depthwise(x, y)), [(1, 30, 30, 24), (3, 3, 1, 24)]),
    "a few rows": (lambda x, y: chain(x @ y.T), [(3, 64), (7001, 64)]),
    "one row": (lambda x, y: chain(x @ y.T), [(1, 128), (17001, 128)]),
}


def assert_same_as_unoptimized(name, dtype=np.float32, **options):
    function, shapes = PROGRAMS[name]
    inputs = [normal(*shape).astype(dtype) for shape in shapes]
    inputs[0].flat[-3:] = [np.nan, np.inf, -0.0] if len(inputs) == 1 else -0.0
    got, wanted = (jax.tree.leaves(rp.jit(function, optimize=x, **options)(*inputs)) for x in (True, False))
    for pair in zip(got, wanted, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.float64])
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_kind_of_kernel(name, dtype):
    with jax.enable_x64(dtype == np.float64):
        assert_same_as_unoptimized(name, dtype)


@pytest.mark.parametrize("name", ["a loop", "an epilogue"])
def test_random_roundings(name):
    assert_same_as_unoptimized(name, round="f16+stochastic")


@pytest.mark.parametrize("name", ["an epilogue", "a few rows", "one row"])
def test_a_dot_of_codes(name):
    assert_same_as_unoptimized(
        name, recipe={"weights": "int4+scale=32", "activations": "int8+scale=32"}, weight_argnums=[1]
    )


def kernels_of(function, *shapes):
    text = jax.jit(function).lower(*(normal(*shape) for shape in shapes)).as_text()
    text = tool("rp-translate", "--import-stablehlo", text=text).stdout
    passes = "--rp-inline", "--rp-fuse", "--rp-to-lrp", "--lrp-assign-buffers", "--lrp-to-vector"
    return tool("rp-opt", *passes, text=text).stdout


@pytest.mark.parametrize(("shape", "is_cut"), [((256, 256), True), ((16, 16), False)])
def test_only_a_large_tensor_is_cut(shape, is_cut):
    assert ("memref.alloca" in kernels_of(chain, shape)) == is_cut


def test_a_sum_that_two_stages_read_is_computed_once():
    shapes = (1, 32, 32, 64), (3, 3, 1, 64)
    once = kernels_of(lambda x, y: jnp.exp(jnp.tanh(depthwise(x, y))) + 1, *shapes)
    twice = kernels_of(lambda x, y: jnp.exp(jnp.tanh(z := depthwise(x, y))) * z, *shapes)
    # Only the sum's loops carry values.
    assert twice.count("iter_args") == once.count("iter_args") > 0
