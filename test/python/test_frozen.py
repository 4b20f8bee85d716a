"""With `frozen`, the work on weights is done once, and the bits stay."""

import contextlib
import ctypes
import mmap
import os
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rp_mlir as rp
from tools import assert_same, normal, run

X, W, V = normal(20, 70), normal(70, 70) / 8, normal(40, 70)


def model(w, x):
    x = jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ (2 * w)), x)
    x = jax.lax.cond(x[0, 0] > 0, lambda: x @ w.T, lambda: x @ jnp.exp(w))
    return x @ V.T + jnp.tril(jnp.ones((20, 40), x.dtype)), w.sum(0)


@pytest.mark.parametrize(
    "recipe", [None, "w8a8", "w4a4_nvfp4", {"weights": "mxfp4+stochastic", "activations": "bf16+stochastic"}]
)
@pytest.mark.parametrize("optimize", [True, False])
def test_the_bits_are_those_of_each_call_without_it(recipe, optimize):
    plain, frozen = (rp.jit(model, recipe=recipe, weight_argnums=0, frozen=x, optimize=optimize) for x in (False, True))
    for w, x in ((W, X), (W, -X), (jnp.asarray(W) + 1, X), (W * 2, X), (W * 3, X)):
        for got, wanted in zip(frozen(w, x), plain(w, x), strict=True):
            assert_same(np.asarray(got), wanted)


def test_a_change_in_place_is_seen():
    w = W.copy()
    plain, frozen = (rp.jit(model, recipe="w8a8", weight_argnums=0, frozen=x) for x in (False, True))
    # Only the last two programs keep their work.
    for number, x in enumerate([X, X, X.astype(np.float64), X[:1], X]):
        w[-1, -1] = number
        for got, wanted in zip(frozen(w, x), plain(w, x), strict=True):
            assert_same(got, wanted)


def doubled(frozen):
    return rp.jit(lambda w, x: x @ (2 * w), weight_argnums=0, frozen=frozen)


@pytest.mark.parametrize("place", [0, 100_000, -1])
@pytest.mark.parametrize("way", ["store", "system call", "file", "other mapping", "other program"])
def test_a_change_to_large_weights_is_seen_after_calls_without_one(tmp_path, way, place):
    x, path, new = normal(2, 500), tmp_path / "weights", np.float32(7).tobytes()
    normal(500, 401).tofile(path)
    offset = place % (500 * 401) * 4
    with path.open("r+b", buffering=0) as file:
        mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE if way == "file" else mmap.MAP_SHARED)
        w = np.frombuffer(mapped, np.float32).reshape(500, 401)
        w = w if way in ("file", "other mapping") else w.copy()
        frozen = doubled(True)
        for _ in range(4):
            before = frozen(w, x)
        if way == "file":
            os.pwrite(file.fileno(), new, offset)
        elif way == "other mapping":
            mmap.mmap(file.fileno(), 0)[offset : offset + 4] = new
        elif way == "system call":
            os.pwrite(file.fileno(), new, 0)
            os.preadv(file.fileno(), [w.reshape(-1)[offset // 4 :][:1]], 0)
        else:
            w.flat[place] = 7
    if way == "other program":
        # It watches some of the same pages, and so clears their marks.
        other = doubled(True)
        for _ in range(3):
            other(w[10:], x[:, 10:])
    assert not np.array_equal(frozen(w, x), before)
    assert_same(frozen(w, x), doubled(False)(w, x))


@contextlib.contextmanager
def pinned(array):
    """Pins the array with io_uring. Yields a function that reads a file into it, past the page tables."""
    setup, enter, register, unregister_buffers, read_fixed = 425, 426, 427, 1, 4
    syscall, parameters = ctypes.CDLL(None).syscall, (ctypes.c_uint32 * 30)()
    if (ring := syscall(setup, 1, parameters)) < 0:
        pytest.skip("io_uring is forbidden")
    if syscall(register, ring, 0, struct.pack("QQ", array.ctypes.data, array.nbytes), 1) < 0:
        pytest.skip("no memory may be pinned")

    def read(file):
        struct.pack_into("BxxxiQQI", entry, 0, read_fixed, file.fileno(), 0, array.ctypes.data, array.nbytes)
        struct.pack_into("I", queue, parameters[11], 1)
        assert syscall(enter, ring, 1, 1, 1, None, ctypes.c_size_t(0)) == 1

    with mmap.mmap(ring, 4096) as queue, mmap.mmap(ring, 64, offset=0x10000000) as entry:
        yield read
    syscall(register, ring, unregister_buffers, None, 0)
    os.close(ring)


def test_a_write_to_pinned_weights_is_seen(tmp_path):
    x, w, frozen = normal(2, 500), normal(500, 401), doubled(True)
    new = w.copy()
    new[250, 200] = 7
    new.tofile(tmp_path / "weights")
    with pinned(w) as read, (tmp_path / "weights").open("rb") as file:
        for _ in range(4):
            frozen(w, x)
        read(file)
        assert_same(frozen(w, x), doubled(False)(new, x))


def test_from_the_command_line():
    text = jax.jit(model).lower(W, X).as_text()
    got = run(text, [W, X], ["--recipe=fp8", "--weight-argnums=0", "--frozen", "--benchmark=2"], results=2)
    assert_same(got[0], rp.jit(model, recipe="fp8", weight_argnums=0)(W, X)[0])


@pytest.mark.parametrize("shape", [(2, 600, 96), (5, 30, 64), (40, 513, 1120), (300, 260, 128), (1, 300, 64)])
@pytest.mark.parametrize("options", [{}, {"cpu": "x86-64-v2"}, {"accumulate": "bf16"}])
def test_weights_that_are_kept_in_panels(shape, options):
    rows, depth, columns = shape
    x, weights = normal(rows, depth), (normal(depth, columns), normal(columns, depth))

    def layers(weights, x):
        return jnp.tanh(x @ (2 * weights[0])), x @ (2 * weights[1]).T, (x @ -weights[0]).T, x[None] @ abs(weights[0])

    plain, frozen = (rp.jit(layers, weight_argnums=0, frozen=on, **options)(weights, x) for on in (False, True))
    for got, wanted in zip(frozen, plain, strict=True):
        assert_same(got, wanted)
