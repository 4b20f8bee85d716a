"""Operands that fit bf16 or bytes may go to a CPU's instructions for those, and no bit shows it."""

import functools

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import assert_same, normal

SHAPES = [(64, 256, 64), (45, 515, 77), (133, 7, 33), (300, 40, 530), (5, 601, 1100), (37, 130, 48)]


def halves(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def whole(*shape, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape).astype(np.float32)


def products(a, b, at, bt):
    """The built-in kernel, a generated one, and each with its operands transposed."""
    return a @ b, -((-a) @ b), at.T @ bt.T, -(at.T @ (-bt).T)


@functools.cache
def compile_both_ways(function):
    """Without optimizations, all multiply-adds are generated code in the sum's own type."""
    return rp.jit(function), rp.jit(function, optimize=False)


def assert_plain_bits(function, *inputs):
    for got, wanted in zip(*(way(*inputs) for way in compile_both_ways(function)), strict=True):
        assert_same(got, wanted)


def assert_plain_products(a, b):
    assert_plain_bits(products, a, b, a.T.copy(), b.T.copy())


@pytest.mark.parametrize("shape", SHAPES)
def test_bf16_operands(shape):
    rows, depth, columns = shape
    assert_plain_products(halves(normal(rows, depth)), halves(normal(depth, columns, seed=1)))


@pytest.mark.parametrize("shape", SHAPES)
def test_bytes_times_a_power_of_two_for_each_row_and_column(shape):
    rows, depth, columns = shape
    powers = np.float32(2) ** np.random.default_rng(0).integers(-45, 45, rows + columns).astype(np.float32)
    assert_plain_products(whole(rows, depth) * powers[:rows, None], whole(depth, columns, seed=1) * powers[rows:])


@pytest.mark.parametrize("make", [lambda *shape, seed=0: halves(normal(*shape, seed=seed)), whole])
def test_operands_near_the_ends_of_the_range(make):
    a, b = make(40, 300), make(300, 70, seed=1)
    for left in (-140, -126, -75, -66, -60, -56, -51, -50, 0, 50, 51, 64, 120):
        for right in (-126, -66, -56, -50, 0, 50, 60):
            assert_plain_products(halves(np.ldexp(a, left)), halves(np.ldexp(b, right)))


@pytest.mark.parametrize("make", [lambda *shape, seed=0: halves(normal(*shape, seed=seed)), whole])
def test_one_value_that_does_not_fit(make):
    random = np.random.default_rng(0)
    for odd in (1 + 2**-20, 1 + 2**-8, 0.5, 128, -129, 2**-130, 2**100, -0.0, np.inf, -np.inf, np.nan):
        for side in (0, 1, 0, 1):
            operands = [make(40, 301), make(301, 100, seed=1)]
            operands[side].flat[random.choice([-1, random.integers(operands[side].size)])] = odd
            assert_plain_products(*operands)


@pytest.mark.parametrize("early", [2.0**-70, -(2.0**-100), 2.0**-60 * (1 + 2**-20)])
def test_a_chain_that_goes_on_from_a_tiny_sum(early):
    # So few rows take the depth 32 terms at a time. The later terms are zeros, or cancel all but a subnormal.
    a, b = np.zeros((6, 129), np.float32), np.zeros((129, 1100), np.float32)
    a[:, 0], b[0] = early, 2.0**-52
    a[3:, 40], b[40] = -(2.0**-56), 2.0**-56
    assert_plain_products(a, b)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32])
@pytest.mark.parametrize("shape", SHAPES)
def test_integers(shape, dtype):
    rows, depth, columns = shape
    a, b = (
        whole(rows, depth).astype(np.int32).astype(dtype),
        whole(depth, columns, seed=1).astype(np.int32).astype(dtype),
    )
    b[-1, -1] = np.iinfo(dtype).max
    got = rp.jit(lambda a, b: jnp.matmul(a, b, preferred_element_type=np.int32))(a, b)
    assert_same(got, (a.astype(np.int64) @ b).astype(np.int32))


@pytest.mark.parametrize("format", ["bf16", "f8E4M3FN", "mxfp4", "int4"])
@pytest.mark.parametrize("features", [3, 50])
def test_rounded_convolutions(format, features):
    def convolve(x, w):
        x, w = rp.round(3 * x, format), rp.round(3 * w, format)
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")), lax.conv(
            x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), (1, 1), "SAME"
        )

    assert_plain_bits(convolve, normal(2, 9, 11, features), normal(3, 3, features, 40))


def as_known(function, way):
    """The same function, with operands that the compiler can see to be bf16 values."""
    narrow = {
        "rounded": lambda x: lax.reduce_precision(x, 8, 7),
        "widened": lambda x: x.astype(jnp.bfloat16).astype(np.float32),
        "fp8": lambda x: rp.round(x, "f8E5M2"),
    }[way]
    return lambda *operands: function(*map(narrow, operands))


@pytest.mark.parametrize("way", ["rounded", "widened", "fp8"])
def test_known_bf16_operands(way):
    function = as_known(products, way)
    for rows, depth, columns in [(45, 514, 77), (133, 6, 33), (300, 40, 530), (20, 602, 1100), (37, 131, 48)]:
        a, b = normal(rows, depth), normal(depth, columns, seed=1)
        assert_plain_bits(function, a, b, a.T.copy(), b.T.copy())


def test_known_bf16_operands_with_unusual_values():
    function, random = as_known(products, "rounded"), np.random.default_rng(0)
    a, b = normal(40, 300), normal(300, 70, seed=1)
    cases = [(np.ldexp(a, left), np.ldexp(b, right)) for left in (-130, -66, -51, 0, 120) for right in (-126, -60, 50)]
    # Dropping the lower half of the first two NaNs would make them infinite.
    for odd in (0x7F800001, 0xFF808000, 0x7FC00000, 0x7F800000, 0x80000000, 0x00010000):
        for side in (0, 1, 0, 1):
            cases.append([a.copy(), b.copy()])
            cases[-1][side].view(np.uint32).flat[random.integers(a.size)] = odd
    for x, y in cases:
        assert_plain_bits(function, x, y, x.T.copy(), y.T.copy())


@pytest.mark.parametrize("features", [4, 10, 48])
def test_convolutions_of_known_bf16_operands(features):
    def convolve(x, w):
        layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
        return (
            lax.conv_general_dilated(x, w, (2, 1), ((2, 0), (1, 3)), (1, 2), (2, 1), **layout),
            lax.conv_general_dilated(jnp.tile(x, 2), w, (1, 1), "SAME", feature_group_count=2, **layout),
        )

    assert_plain_bits(as_known(convolve, "rounded"), normal(2, 9, 11, features), normal(3, 3, features, 80))
