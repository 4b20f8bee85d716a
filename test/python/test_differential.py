"""Seeded random programs, run fused and threaded, and again with every optimization off.

Their sums are of wrapping integers, or of floats that hold small integers, so every order gives the same bits. One in
three is compared with XLA too. The others also have inexact float arithmetic, in which XLA drops roundings.
RP_RANDOM_PROGRAMS is how many there are, or FIRST:END.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import assert_same

SIZES = [1, 2, 3, 5, 8, 12, 16, 24, 33, 64, 70]
MOST_ELEMENTS = 200_000


def below(limit, x):
    return lax.rem(x & 0xFFFFFF, np.int32(limit))


class Generator:
    """Each method makes a new tensor from `x` and earlier ones."""

    def __init__(self, seed, values, inexact, depth=0):
        self.random, self.values, self.inexact, self.depth = np.random.default_rng(seed), list(values), inexact, depth

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def axis(self, x):
        return self.number(0, x.ndim - 1)

    def like(self, shape):
        """An earlier tensor of this shape, or one broadcast or repeated to it."""
        same = [v for v in self.values if v.shape == tuple(shape)]
        if same and self.number(0, 3):
            return self.pick(same)
        part = tuple(size if self.number(0, 2) else 1 for size in shape)
        return jnp.broadcast_to(jnp.resize(self.pick(self.values), part), shape)

    def scalar(self):
        return below(41, self.pick(self.values).ravel()[-1]) - 5

    def binary(self, x):
        op = self.pick(
            [lax.add, lax.sub, lax.mul, lax.max, lax.bitwise_xor, lambda a, b: jnp.where(below(3, a) > 0, a + 1, b)]
        )
        return op(x, self.like(x.shape))

    def rounding(self, x):
        return lax.reduce_precision(below(5000, x).astype(np.float32), 5, self.number(0, 8)).astype(np.int32) + x

    def floats(self, x):
        types = [np.float32, np.float32, np.float16, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2]
        y = (below(300, x) - 99).astype(self.pick(types))
        for _ in range(self.number(1, 4)):
            other = ((below(41, self.like(x.shape)) - 20).astype(np.float32) / 7).astype(y.dtype)
            y = self.pick([lax.add, lax.sub, lax.mul, lax.mul, lax.div, lax.max])(y, other)
            unary = [lax.neg, lax.sqrt, lax.tanh, lax.exp, lax.log, lax.erf, lax.floor]
            y = self.pick([self.pick(unary), lambda y: y.astype(self.pick(types))])(y)
        return jnp.where(jnp.isnan(y), 1, lax.bitcast_convert_type(y.astype(np.float32), np.int32) >> 1) + x

    def small(self, x, dtype):
        return (below(9, x) - 4).astype(dtype)

    def float_dot(self, x):
        axis, dtype = self.axis(x), self.pick([np.float32, np.float32, jnp.bfloat16])
        shape = [x.shape[axis], self.pick([*SIZES, 1])]
        transposed = self.number(0, 1)
        other = self.small(self.like(shape[::-1] if transposed else shape), dtype)
        product = jnp.tensordot(self.small(x, dtype), other, (axis, transposed), preferred_element_type=np.float32)
        return product.astype(np.int32)

    def convolution(self, x):
        dtype, features = self.pick([np.float32, np.int32]), x.shape[-1]
        if x.ndim < 3 or features > 70:
            return self.dot(x)
        groups, space = self.pick([1, 1, features]), range(x.ndim - 2)
        outputs = self.pick(SIZES) if groups == 1 else groups
        kernel = self.like([*(self.number(1, 3) for _ in space), features // groups, outputs])
        image = (0, x.ndim - 1, *range(1, x.ndim - 1))
        return lax.conv_general_dilated(
            self.small(x, dtype), self.small(kernel, dtype), [self.number(1, 2) for _ in space], "SAME",
            rhs_dilation=[self.number(1, 2) for _ in space], feature_group_count=groups,
            dimension_numbers=lax.ConvDimensionNumbers(image, (x.ndim - 1, x.ndim - 2, *space), image),
        ).astype(np.int32)  # fmt: skip

    def top(self, x):
        values, places = lax.top_k(below(50, x), self.number(1, min(x.shape[-1], 12)))
        return values * 1000 + places

    def transpose(self, x):
        return x.transpose(self.random.permutation(x.ndim))

    def reshape(self, x):
        return x.reshape(self.pick([size for size in SIZES if x.size % size == 0]), -1)

    def slice(self, x):
        return x[tuple(slice(self.number(0, size // 2), None, self.pick([1, 1, 1, 2, 5, -1])) for size in x.shape)]

    def pad(self, x):
        edges = [(self.number(-(size // 3), 9), self.number(0, 3), self.pick([0, 0, 1])) for size in x.shape]
        return lax.pad(x, self.scalar(), edges)

    def concatenate(self, x):
        return jnp.concatenate([x, self.like(x.shape)], self.axis(x))

    def iota(self, x):
        return x + lax.broadcasted_iota(x.dtype, x.shape, self.axis(x))

    def reduce(self, x):
        axes = self.pick([-1, -1, self.axis(x), tuple({self.axis(x), self.axis(x)})])
        reduced = self.pick([lambda: x.sum(axes, x.dtype, keepdims=True), lambda: x.max(axes, keepdims=True)])()
        return reduced if self.number(0, 2) == 0 else x - reduced * 3

    def window(self, x):
        sizes, strides = ([self.number(1, most) for _ in x.shape] for most in (3, 2))
        return lax.reduce_window(x, np.int32(0), lax.add, sizes, strides, "SAME")

    def cumulative(self, x):
        return lax.cumsum(x, self.axis(x), reverse=bool(self.number(0, 1)))

    def dot(self, x):
        axis = self.axis(x)
        other = self.like([x.shape[axis], self.pick(SIZES)])
        return jnp.tensordot(x, other, (axis, 0)) if self.number(0, 1) else jnp.tensordot(other.T, x, (1, axis))

    def gather(self, x):
        return jnp.take(x, below(80, self.like([self.pick(SIZES)])), self.axis(x), mode="clip")

    def scatter(self, x):
        return x.at[below(20, self.like([5]))].add(self.like([5, *x.shape[1:]]))

    def update(self, x):
        sizes = [self.number(1, size) for size in x.shape]
        part = lax.dynamic_slice(self.like(x.shape), [self.scalar() for _ in sizes], sizes)
        return lax.dynamic_update_slice(x, part + 1, [self.scalar() for _ in sizes])

    def sort(self, x):
        return jnp.sort(x, self.axis(x))

    def control(self, x):
        if self.depth == 2:
            return -x
        seed = self.number(0, 1 << 30)

        def body(salt, state):
            inner = Generator([seed, salt], [*self.values[-2:], *state], self.inexact, self.depth + 1)
            inner.extend(3)
            return tuple(inner.like(x.shape) for _ in state)

        state = x, self.like(x.shape)
        if self.number(0, 1):
            return lax.sub(*lax.fori_loop(0, 3, lambda _, s: body(0, s), state))
        return lax.sub(*lax.cond(self.scalar() > 15, lambda: body(0, state), lambda: body(1, state)))

    def extend(self, steps):
        ops = [self.binary] * 5 + [self.reduce] * 3 + [self.rounding, self.transpose, self.reshape, self.slice] * 2
        ops += [self.pad, self.concatenate, self.iota, self.window, self.cumulative, self.dot, self.dot, self.gather]
        ops += [self.scatter, self.update, self.update, self.sort, self.top, self.control]
        ops += [self.float_dot, self.float_dot, self.convolution] + [self.floats] * 5 * self.inexact
        for _ in range(steps):
            value = self.pick(ops)(self.pick([self.values[-1]] * 2 * len(self.values) + self.values))
            if value.size <= MOST_ELEMENTS:
                self.values.append(value)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("RP_RANDOM_PROGRAMS", "150").split(":"))))
def test_optimization_changes_no_bit(seed):
    random, inexact = np.random.default_rng(seed), seed % 3 > 0
    inputs = [random.integers(-999, 999, random.choice(SIZES, random.integers(1, 4)), np.int32) for _ in range(2)]

    def function(*values):
        generator = Generator(seed, values, inexact)
        generator.extend(generator.number(3, 14))
        return generator.values[-1], generator.pick(generator.values)

    with jax.enable_x64(False):
        lowered = jax.jit(function, keep_unused=True).lower(*inputs)
        text = lowered.as_text()
        fast, plain = rp.compile(text)(*inputs), rp.compile(text, optimize=False, threads=1)(*inputs)
        references = [plain] if inexact else [plain, lowered.compile()(*inputs)]
        if not inexact and not all(map(np.array_equal, references[1], plain)):
            # XLA's own optimizations are wrong for a few programs, so it runs these op by op.
            references[1] = function(*map(jnp.asarray, inputs))
        for reference in references:
            for got, wanted in zip(fast, reference, strict=True):
                assert_same(got, wanted)
