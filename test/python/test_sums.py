"""Sums in regions: of narrow floats, cumulative, and with an accumulator format."""

import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import assert_same, normal, relative_error, run_jax

BF16 = ml_dtypes.bfloat16
NARROW = [np.float16, BF16]


def total(x, axes):
    return lax.reduce(x, x.dtype.type(0), lax.add, axes)


def window_sums(x, size):
    return lax.reduce_window(x, x.dtype.type(0), lax.add, (size,), (1,), "VALID")


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("dtype", [*NARROW, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz])
def test_narrow_sums_round_once(dtype, optimize):
    # With whole numbers the f32 sum is exact in any order.
    x = np.random.default_rng(0).integers(0, 2, (17, 201, 19)).astype(dtype)
    axes = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    sums, windows = rp.jit(
        lambda x: ([total(x, a) for a in axes], window_sums(x.ravel()[:900], 800)), optimize=optimize
    )(x)
    wide = x.astype(np.float32)
    for got, along in zip(sums, axes, strict=True):
        assert_same(got, wide.sum(along).astype(dtype))
    assert_same(windows, np.convolve(wide.ravel()[:900], np.ones(800), "valid").astype(dtype))


@pytest.mark.parametrize("dtype", NARROW)
def test_short_narrow_sums_round_at_each_step(dtype):
    x = normal(16, 99).astype(dtype)
    steps = np.array(list(itertools.accumulate(x)))
    summed, cumulative = rp.jit(lambda x: (total(x, (0,)), jnp.cumsum(x, 0)))(x)
    assert_same(summed, steps[-1])
    assert_same(cumulative, steps)


def test_a_narrow_product_rounds_once():
    x = np.float16([256] * 9 + [1 / 256] * 9)
    assert rp.jit(lambda x: lax.reduce(x, np.float16(3), lax.mul, (0,)))(x) == 3


def test_a_bias_gradient_does_not_stall():
    gradient = rp.jit(jax.grad(lambda b, x: (x + b).astype(np.float32).sum()))
    assert_same(gradient(np.zeros(8, BF16), np.ones((4096, 8), BF16)), np.full(8, 4096, BF16))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_sums_are_as_accurate_as_xlas(dtype):
    x, bins = (normal(9000) + 0.1).astype(dtype), np.arange(9000) % 3

    def sums(x):
        scattered = jnp.zeros(3, x.dtype).at[bins].add(x)
        return total(x, (0,)), jnp.cumsum(x), lax.cumsum(x, reverse=True), window_sums(x, 8990), scattered

    for mine, theirs, exact in zip(rp.jit(sums)(x), jax.jit(sums)(x), sums(x.astype(np.float64)), strict=True):
        assert relative_error(np.float64(mine), exact) <= relative_error(np.float64(theirs), exact)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis"), [((5000,), 0), ((3, 70, 2), 1), ((300, 37), 0), ((21, 17), 1), ((0, 99), 1)]
)
@pytest.mark.parametrize("dtype", [np.int8, BF16, np.float64])
def test_cumulative_ops(dtype, shape, axis, optimize):
    x = np.round(3 * normal(*shape)).astype(dtype)
    ops = [(op, reverse) for op in (lax.cumsum, lax.cummax, lax.cummin, lax.cumprod) for reverse in (False, True)]

    def scans(x):
        return [op(jnp.where(x < -3, -1, 1).astype(x.dtype) if op is lax.cumprod else x, axis, r) for op, r in ops]

    for got, wanted in zip(rp.jit(scans, optimize=optimize)(x), jax.jit(scans)(x.astype(np.int64)), strict=True):
        np.testing.assert_array_equal(got, np.asarray(wanted).astype(dtype))


def test_padding_that_is_not_neutral_still_counts():
    def padded_with(x, start):
        return lax.reduce_window((x,), (start,), lambda a, b: (a[0] + b[0],), (99,), (1,), [(98, 0)])[0]

    x = np.arange(99.0)
    for start in (0.0, 2.0):
        assert_same(rp.jit(padded_with)(x, start), np.cumsum(x) + start * (99 - np.arange(99)))


def running_sums(x):
    """Along the first dimension, rounding to bf16 after each addition."""
    sums = [np.zeros_like(x[0])]
    for term in x:
        sums.append((sums[-1] + term).astype(BF16).astype(np.float32))
    return np.array(sums[1:])


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("shape", [(700, 1), (90, 21), (9, 3)])
def test_the_accumulator_reaches_every_sum(shape, optimize):
    x, first = normal(*shape), np.zeros(shape[0], int)

    def sums(x):
        zero = np.float32(0)
        return (
            jnp.cumsum(x, 0),
            jnp.cumsum(x.T, 1).T,
            lax.cumsum(x[::-1], 0, reverse=True)[::-1],
            lax.reduce_window(x, zero, lax.add, (len(x), 1), (1, 1), "VALID"),
            jnp.zeros_like(x[:1]).at[first].add(x),
            jnp.zeros_like(x[:1]).at[first].subtract(-x),
            lax.reduce((x, x), (zero, zero), lambda a, b: (lax.max(a[0], b[0]), a[1] + b[1]), (0,))[1][None],
        )

    wanted = running_sums(x)
    for got in rp.jit(sums, accumulate="bf16", optimize=optimize)(x):
        assert_same(got, wanted[-len(got) :])


@pytest.mark.parametrize(("dtype", "name", "wanted"), [(np.float32, "bf16", 256), (BF16, "f32", 512)])
def test_the_accumulator_may_be_narrower_or_wider_than_the_type(dtype, name, wanted):
    def sums(x, ones):
        pooled = jax.vjp(lambda x: lax.reduce_window(x, -np.inf, lax.max, (512,), (1,), "VALID"), x)[1](ones)[0]
        return pooled[511], jnp.cumsum(ones)[-1], jnp.zeros(1, dtype).at[np.zeros(512, int)].add(ones)[0]

    peak = np.eye(1, 1023, 511, dtype)[0]
    assert rp.jit(sums, accumulate=name)(peak, np.ones(512, dtype)) == (wanted,) * 3


@pytest.mark.parametrize(("combine", "first"), [(lax.add, 0.0), (lax.add, 1.0), (lax.max, -np.inf), (lax.max, 0.5)])
def test_a_window_that_reaches_far_past_its_input(combine, first):
    def pool(x):
        return lax.reduce_window(x, np.float32(first), combine, (2, 40, 30), (1, 40, 30), [(0, 0), (3, 35), (0, 29)])

    x = normal(5, 7, 1)
    x[3:] = -0.0
    assert_same(run_jax(pool, x)[0], run_jax(pool, x, flags=["--optimize=false"])[0])
