"""Loops are updated in place, unrolled and relieved of repeated work, and no bit changes."""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import assert_same, normal, run_jax, tool

SIZE = 1200
PROGRAMS = int(os.environ.get("RP_RANDOM_PROGRAMS", "40"))


def maybe(i, x, change):
    return lax.cond(x[i] > 0, change, lambda x: x, x)


STEPS = {
    "cond": lambda i, x: maybe(i, x, lambda x: x.at[i].set(x[i - 1] + 1)),
    "switch": lambda i, x: lax.switch(i % 3, [lambda: x.at[i].add(1), lambda: x, lambda: x.at[-i].set(x[i])]),
    "nested": lambda i, x: maybe(i, x, lambda x: maybe(i + 1, x.at[i].add(2), lambda x: x.at[0].add(x[i]))),
    "between": lambda i, x: maybe(i, maybe(i, x.at[i].add(1), lambda x: x.at[1].add(1)), lambda x: x.at[i].set(-1)),
    "loop in cond": lambda i, x: maybe(i, x, lambda x: lax.fori_loop(0, 3, lambda j, x: x.at[i + j].add(-1), x)),
    "reshapes": lambda i, x: x.reshape(-1, 100).at[i % 12, i].add(x[i - 1]).ravel(),
    "two shapes": lambda i, x: x.reshape(-1, 4).at[i].set(x[i]).reshape(3, -1).at[1, i].add(1).ravel(),
    "reshapes in cond": lambda i, x: maybe(i, x, lambda x: x.reshape(-1, 4).at[i].set(7).ravel()),
    "swap": lambda i, x: x.at[i].set(x[2 * i]).at[2 * i].set(x[i]),
}
READS = {
    "one": lambda i, x: x[i] * x[i],
    "neighbours": lambda i, x: x[i] * x[i + 1] * x[i // 2],
    "windows": lambda i, x: lax.dynamic_slice(x, [i * 50 - 70], [7]).sum() * lax.dynamic_slice(x, [i * 49], [3])[1],
    "zero": lambda i, x: x[i] * -0.0,
}


def looped(step):
    return lambda x: lax.fori_loop(0, 30, step, x)


def gradient(read):
    return jax.grad(lambda x: lax.fori_loop(0, 30, lambda i, total: total + read(i, x), np.float32(0)))


def whole_passes(function, x):
    """The twins within loops that write as many elements as the state has, in another buffer than they read."""
    text = tool("rp-translate", "--import-stablehlo", text=jax.jit(function).lower(x).as_text()).stdout
    text = tool("rp-opt", "--rp-inline", "--rp-simplify", "--rp-fuse", "--rp-to-lrp", text=text).stdout
    within = [line for line in text.splitlines() if line.startswith(" " * 6)]
    sizes = [re.findall(r"(\d+)x", line.rpartition(":")[2]) for line in within]
    large = [line for line, each in zip(within, sizes, strict=True) if np.prod(list(map(int, each))) >= SIZE]
    return [line for line in large if re.search(r"memref.alloc|lrp.copy|= rp.add", line)]


@pytest.mark.parametrize(
    "function", [*map(looped, STEPS.values()), *map(gradient, READS.values())], ids=[*STEPS, *READS]
)
def test_the_state_stays_in_its_buffer(function):
    x = normal(SIZE)
    assert whole_passes(function, x) == []
    (got,) = run_jax(function, x)
    assert_same(got, rp.jit(function, optimize=False)(x))
    np.testing.assert_allclose(got, jax.jit(function)(x), rtol=1e-6, atol=1e-6)


def test_a_copy_that_is_needed_is_seen():
    assert whole_passes(looped(lambda i, x: x.at[i].set(0)[::-1] + x), normal(SIZE))


def test_adding_zeros_to_a_negative_zero_still_clears_its_sign():
    function = looped(lambda i, x: x + lax.dynamic_update_slice(jnp.zeros_like(x), jnp.ones(1, x.dtype), [i]))
    assert not np.signbit(rp.jit(function)(np.full(SIZE, -0.0, np.float32))).any()


def random_step(random, depth):
    """Changes a list of three arrays, with every chance of reading one that has been written over."""
    choices = [(random.integers(7 if depth else 5), *random.integers(6, size=3)) for _ in range(random.integers(1, 5))]
    inner = [[random_step(random, depth - 1) for _ in range(2)] if kind > 4 else [] for kind, *_ in choices]
    kept = random.integers(1, 5, size=3) if random.random() < 0.5 else (3, 2, 1)

    def step(i, state):
        values = list(state)
        for (kind, *picks), (first, second) in zip(choices, [pair or (0, 0) for pair in inner], strict=True):
            x, y, z = (values[-1 - pick % len(values)] for pick in picks)
            values += [
                lambda x=x, y=y: [x.at[i].set(y[i + 1] + 1)],
                lambda x=x, y=y: [lax.dynamic_update_slice(x, y[2:5], [i])],
                lambda x=x, y=y: [x.reshape(4, 3).at[i % 4].add(y[i]).ravel()],
                lambda x=x, y=y: [x + y],
                lambda x=x: [x[::-1]],
                lambda x=x, y=y, z=z, f=first, g=second: lax.cond(x[i] % 2 == 0, f, g, i, [x, y, z]),
                lambda x=x, y=y, z=z, f=first: lax.fori_loop(0, 2, f, [x, y, z]),
            ][kind]()
        return [values[-int(back)] for back in kept]

    return step


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_updates_and_branches(seed):
    random = np.random.default_rng(seed)
    step, state = random_step(random, 2), list(random.integers(99, size=(3, 12), dtype=np.int32))

    def function(*state):
        return lax.fori_loop(0, 5, step, list(state))

    for got, wanted in zip(run_jax(function, *state), jax.jit(function)(*state), strict=True):
        assert_same(got, wanted)


def smoothed(u):
    return 0.25 * ((u[:-2, 1:-1] + u[2:, 1:-1]) + (u[1:-1, :-2] + u[1:-1, 2:]))


def inside(u, interior):
    return lax.dynamic_update_slice(u, interior, (1, 1))


STENCILS = {
    "one field": lambda i, u, v: (inside(u, smoothed(u)), v),
    "indexed": lambda i, u, v: (u.at[1:-1, 1:-1].set(smoothed(u)), v),
    "two fields": lambda i, u, v: (inside(u, smoothed(u) - smoothed(v)), inside(v, smoothed(u + v))),
    "the counter": lambda i, u, v: (inside(u, smoothed(u) + i), v),
    "old and new": lambda i, u, v: (new := inside(u, smoothed(u)), jnp.maximum(v, abs(new - u))),
    "wave": lambda i, u, v: (inside(u, smoothed(u) - v[1:-1, 1:-1]), u),
    "a moving window": lambda i, u, v: (lax.dynamic_update_slice(u, smoothed(u), (i % 3, 1)), v),
}


def stencil_loop(name, first, end):
    return lambda u, v: lax.fori_loop(first, end, lambda i, state: STENCILS[name](i, *state), (u, v))


@pytest.mark.parametrize("steps", [(0, 8), (-2, 9), (9, 0)], ids=str)
@pytest.mark.parametrize("name", STENCILS)
def test_a_stencil_takes_each_step_once(name, steps):
    function, state = stencil_loop(name, *steps), normal(2, 70, 67)
    with jax.disable_jit():
        wanted = function(*map(jnp.asarray, state))
    for got, each in zip(run_jax(function, *state), wanted, strict=True):
        assert_same(got, each)


@pytest.mark.parametrize("name", ["one field", "indexed", "two fields"])
def test_a_stencil_is_not_stored_and_then_copied(name):
    text = jax.jit(stencil_loop(name, 0, 8)).lower(*normal(2, 70, 67)).as_text()
    text = tool("rp-translate", "--import-stablehlo", text=text).stdout
    text = tool("rp-opt", "--rp-inline", "--rp-simplify", "--rp-fuse", "--rp-to-lrp", text=text).stdout
    assert "memref<68x65xf32>" not in text


def mixing_loop(first, end):
    def step(i, state):
        x, y, keys = state
        return y ^ (x << 3) + keys[0], x * 77 + i.astype(x.dtype), keys[::-1]

    return lambda *state: lax.fori_loop(first, end, step, state)


@pytest.mark.parametrize(("steps", "is_unrolled"), [((0, 1), True), ((-3, 5), True), ((0, 9), False), ((4, 2), False)])
def test_a_short_loop_over_integers_is_unrolled(steps, is_unrolled):
    function = mixing_loop(*map(np.int32, steps))
    state = *normal(2, 5000).view(np.uint32), np.array([5, 11], np.uint32)
    lowered = jax.jit(function).lower(*state)
    text = tool("rp-translate", "--import-stablehlo", text=lowered.as_text()).stdout
    if steps[0] < steps[1]:
        assert ("rp.while" in tool("rp-opt", "--rp-inline", "--rp-simplify", text=text).stdout) != is_unrolled
    for got, wanted in zip(run_jax(function, *state), lowered.compile()(*state), strict=True):
        assert_same(got, wanted)


def test_random_bits_are_those_of_jax():
    def function(seed):
        return jax.random.bits(jax.random.key(seed), (77, 301), np.uint32)

    assert_same(run_jax(function, np.int32(7))[0], function(np.int32(7)))


@pytest.mark.parametrize("start", [(0, 0), (2, 1), (3, 3), (4, 0), (0, 4), (-1, 0)], ids=str)
@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_a_fixed_window_that_does_not_fit_is_dropped(start, dtype):
    def function(x, row):
        dims = lax.ScatterDimensionNumbers((0,), (0,), (0, 1))
        return lax.scatter(x, np.array(start).astype(dtype), row, dims, mode="drop")

    inputs = normal(4, 6), normal(3)
    assert_same(run_jax(function, *inputs)[0], jax.jit(function)(*inputs))


MATRIX_STEPS = {
    "matrix first": lambda a, x: (a @ x.T).T,
    "transposed": lambda a, x: x @ a.T,
    "vector": lambda a, x: x + a @ x[0],
    "rounded": lambda a, x: x @ lax.reduce_precision(a, 8, 7),
    "both ways": lambda a, x: jnp.inner(x @ a, a),
}


@pytest.mark.parametrize("name", MATRIX_STEPS)
def test_a_matrix_that_is_prepared_before_its_loop_gives_the_same_bits(name):
    def step(a, x):
        return jnp.tanh(MATRIX_STEPS[name](a, x))

    def loop(a, x):
        return lax.fori_loop(0, 16, lambda _, x: step(a, x), x)

    a, x = normal(300, 300) / 16, normal(3, 300, seed=1)
    wanted, once = x, rp.jit(step)
    for _ in range(16):
        wanted = once(a, wanted)
    assert_same(run_jax(loop, a, x)[0], wanted)
    text = tool("rp-translate", "--import-stablehlo", text=jax.jit(loop).lower(a, x).as_text()).stdout
    text = tool("rp-opt", "--rp-inline", "--rp-plan-contractions", "--rp-simplify", text=text).stdout
    assert text.index("rp.copy") < text.index("rp.while")
