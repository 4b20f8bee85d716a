"""Rows of any length are read, padded and turned in vectors, with XLA's results."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tools import assert_same, normal, run_jax

FLAGS = [[], ["--cpu=x86-64-v3"], ["--cpu=x86-64-v2"]]
TYPES = [np.float32, np.int8, ml_dtypes.bfloat16, np.float64, np.complex64, np.int16, bool]


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    x = np.round(3 * normal(*shape))
    return (x + 1j * x[::-1] if dtype is np.complex64 else x).astype(dtype)


def assert_same_as_xla(function, *inputs, flags=()):
    with jax.enable_x64():
        wanted = jax.tree.leaves(jax.jit(function)(*inputs))
        for pair in zip(run_jax(function, *inputs, flags=flags), wanted, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("seed", range(45))
def test_padded_windows_along_a_row(seed):
    random = np.random.default_rng(seed)
    length = random.choice([2, 5, 7, 14, 21, 28, 55, 56, 97, 150])
    stride, size, dilation = random.integers(1, 6), random.integers(1, 6), random.integers(1, 3)
    padding = [(1, 1), (int(random.integers(40)), int(random.integers(9, 40)))]
    gap = seed % 5
    x, kernel = whole(2, 3, 4, length), whole(3, 1, 2, size)

    def function(x, kernel):
        padded = lax.pad(x, np.float32(9), [(0, 0, 0)] * 3 + [(*padding[1], gap)])
        window = (1, 1, 2, size), (1, 1, 1, stride), [(0, 0), (0, 0), *padding], None, (1, 1, 1, dilation)
        return (
            lax.reduce_window(x, -np.inf, lax.max, *window),
            lax.conv_general_dilated(x, kernel, (1, stride), padding, None, (1, dilation), feature_group_count=3),
            lax.conv_general_dilated(x, jnp.tile(kernel, (6, 3, 1, 1)), (1, stride), padding),
            lax.conv_general_dilated(x, jnp.tile(kernel, (6, 3, 1, 1)), (1, stride), padding, (1, gap + 1)),
            padded[..., ::stride],
            lax.pad(x, np.float32(9), [(0, 0, 0)] * 3 + [(-1, 0, gap)]),
        )

    assert_same_as_xla(function, x, kernel, flags=FLAGS[seed % 3])


@pytest.mark.parametrize("dtype", TYPES)
def test_concatenating_rows_that_are_shorter_than_a_vector(dtype):
    parts = [whole(9, length, dtype=dtype) for length in (37, 1, 21, 2, 70, 5)]
    assert_same_as_xla(lambda *xs: jnp.concatenate(xs, 1), *parts)


@pytest.mark.parametrize("flags", FLAGS)
def test_padding_complex_numbers_of_which_one_part_is_the_same_along_a_row(flags):
    def function(column, x):
        same = jnp.broadcast_to(column, x.shape)
        return [jnp.pad(lax.complex(*parts), ((0, 0), (3, 2))) for parts in [(same, x), (x, same)]]

    assert_same_as_xla(function, normal(4, 1), normal(4, 100), flags=flags)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(3, 70, 45), (2, 33, 11)])
def test_transposing_squares(shape, dtype):
    assert_same_as_xla(lambda x: x.mT, whole(*shape, dtype=dtype))


def test_a_difference_that_each_consumer_computes_keeps_its_bits():
    def function(x):
        centred = x - x.mean(0)
        return centred * lax.rsqrt((centred * centred).mean(0)), centred.max(1), x.at[3].set(centred[5])

    x = normal(300, 77)
    for pair in zip(*(run_jax(function, x, flags=flags) for flags in ([], ["--optimize=false"])), strict=True):
        assert_same(*pair)
