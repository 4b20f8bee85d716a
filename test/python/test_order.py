"""Sums have the bits of the order in docs/semantics.md, whatever the CPU and the optimizations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import assert_same, normal
from workloads import WORKLOADS

WAYS = [{}, {"cpu": "x86-64-v3"}, {"optimize": False}, {"cpu": "x86-64-v2", "threads": 1}]
ZERO = np.float32(0)


def in_every_way(function, *inputs, ways=WAYS, **options):
    """The results, which must be the same each way."""
    first, *others = (jax.tree.leaves(rp.jit(function, **way, **options)(*inputs)) for way in ways)
    for other in others:
        for got, wanted in zip(other, first, strict=True):
            assert_same(got, wanted)
    return first


def fma(a, b, c):
    """The f64 sum is rounded to odd, so that f32 rounds it once."""
    product, addend = np.float64(a) * b, np.float64(c)
    total = product + addend
    added = total - product
    lost = (product - (total - added)) + (addend - added)
    even = (total.view(np.int64) & 1) == 0
    return np.float32(np.where((lost != 0) & even, np.nextafter(total, np.copysign(np.inf, lost)), total))


def dot(a, b):
    blocks = []
    for first in range(0, len(b), 256):
        chain = np.zeros((len(a), b.shape[1]), np.float32)
        for k in range(first, min(first + 256, len(b))):
            chain = fma(a[:, k, None], b[k], chain)
        blocks.append(chain)
    return functools.reduce(np.add, blocks)


def in_groups(terms):
    while len(terms) > 1:
        terms = [functools.reduce(np.add, terms[first : first + 16]) for first in range(0, len(terms), 16)]
    return terms[0]


def row_sums(x):
    count, terms = 128 // x.itemsize, np.moveaxis(x, -1, 0)
    partials = [in_groups(terms[j::count]) if j < len(terms) else 0 for j in range(count)]
    while (count := count // 2) > 0:
        partials = [partials[j] + partials[j + count] for j in range(count)]
    return partials[0]


@pytest.mark.parametrize("shape", [(30, 700, 45), (8, 600, 1100), (9, 256, 9), (2, 513, 40), (3, 600, 5), (40, 3, 40)])
def test_a_dot_is_blocks_of_256(shape):
    rows, depth, columns = shape
    a, b = normal(rows, depth), normal(depth, columns)
    wanted = dot(a, b)
    for got in in_every_way(lambda a, b, at: (a @ b, at.T @ (b * 1), (b.T @ at).T), a, b, a.T.copy()):
        assert_same(got, wanted)


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 12, 13, 16, 17])
def test_a_few_rows_are_blocks_of_256_too(rows):
    for depth, columns in [(531, 1061), (300, 75)]:
        a, b = normal(rows, depth), normal(depth, columns)
        for got in in_every_way(lambda a, at, b: (-(-a @ b), at.T @ b), a, a.T.copy(), b):
            assert_same(got, dot(a, b))


@pytest.mark.parametrize("few", [2, 9, 16, 17, 32])
def test_a_narrow_operand_on_either_side_and_in_either_layout(few):
    def layouts(a, at, b, bt):
        batch = jnp.stack([a, a]) @ jnp.stack([bt, bt]).mT
        return a @ b, at.T @ b, a @ bt.T, at.T @ bt.T, batch[1], bt @ at, b.T @ at, bt @ a.T, b.T @ a.T

    for depth, many in [(523, 2301), (40, 301), (8200, 45)]:
        a, b = normal(few, depth), normal(depth, many)
        wanted, got = dot(a, b), rp.jit(layouts)(a, a.T.copy(), b, b.T.copy())
        for number, each in enumerate(got):
            assert_same(each, wanted if number < 5 else wanted.T)


@pytest.mark.parametrize("inner", [5, 96, 64, 300])
def test_a_dot_over_two_dimensions_takes_them_in_order(inner):
    a, b = normal(inner, 20, 7), normal(7, 20, inner, seed=1)
    (got,) = in_every_way(lambda a, b: lax.dot_general(a, b, (((2, 0), (0, 2)), ((), ()))), a, b)
    assert_same(got, dot(a.transpose(1, 2, 0).reshape(20, -1), b.transpose(0, 2, 1).reshape(-1, 20)))


@pytest.mark.parametrize("layout", [("NWC", "WIO", "NWC"), ("NCW", "OIW", "NCW")])
def test_a_convolution_takes_its_terms_by_its_input_layout(layout):
    x, w = normal(1, 20, 100), normal(3, 100, 12)
    stored = (x, w) if layout[0] == "NWC" else (x.transpose(0, 2, 1), w.transpose(2, 1, 0))
    (got,) = in_every_way(lambda x, w: lax.conv_general_dilated(x, w, (1,), "VALID", dimension_numbers=layout), *stored)
    patches = np.stack([x[0, i : i + 18] for i in range(3)], 1)
    if layout[0] == "NWC":
        assert_same(got[0], dot(patches.reshape(18, -1), w.reshape(-1, 12)))
    else:
        assert_same(got[0].T, dot(patches.transpose(0, 2, 1).reshape(18, -1), w.transpose(1, 0, 2).reshape(-1, 12)))


@pytest.mark.parametrize(
    ("size", "features", "window", "stride", "padding"),
    [
        (11, 3, 3, 1, 1),
        (20, 3, 7, 2, 3),
        (9, 2, 4, 3, 0),
        (2, 3, 5, 1, 4),
        (12, 7, 3, 1, -1),
        (13, 4, 8, 1, 2),
        (13, 3, 10, 1, 0),
    ],
)
def test_a_convolution_of_few_features_takes_a_line_of_its_window_at_once(size, features, window, stride, padding):
    x, w = normal(2, size, size, features), normal(window, window, features, 20)

    def convolve(x, w):
        return lax.conv_general_dilated(
            x + 1, w, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    padded = np.asarray(lax.pad(x + 1, ZERO, [(0, 0, 0), *[(padding, padding, 0)] * 2, (0, 0, 0)]))
    patches = np.lib.stride_tricks.sliding_window_view(padded, (window, window), (1, 2))[:, ::stride, ::stride]
    wanted = dot(np.moveaxis(patches, 3, 5).reshape(-1, w.size // 20), w.reshape(-1, 20))
    assert_same(in_every_way(convolve, x, w)[0].reshape(-1, 20), wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [3, 8, 23, 32, 1000, 9001])
def test_a_row_is_interleaved_partial_sums(length, dtype):
    x = normal(37, length, dtype=dtype)
    # The second is read across its rows, and the third is summed within another kernel.
    sums = in_every_way(lambda x, t: (x.sum(1), t.T.sum(1), x.sum(1)[::-1].at[0].add(0)[::-1]), x, x.T.copy())
    for got in sums:
        assert_same(got, row_sums(x))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("length", [8, 75])
def test_a_rows_extremes_order_zeros_and_keep_any_nan(length, dtype):
    infinity = np.array(np.inf, dtype).view(f"i{np.dtype(dtype).itemsize}")
    nans = np.array([infinity + 1, np.iinfo(infinity.dtype).max], infinity.dtype).view(dtype)
    ordered = np.array([-np.inf, -2, -np.finfo(dtype).smallest_subnormal, -0.0, 0.0, 1, np.inf], dtype)
    values = np.concatenate([ordered, nans, -nans])
    # Each row is one value, with another in one place.
    usual, odd = np.indices((len(values),) * 2).reshape(2, -1)
    x = np.repeat(values[usual, None], length, 1)
    x[np.arange(len(x)), np.arange(len(x)) % length] = values[odd]
    greatest, least = in_every_way(lambda x: (x.max(1), x.min(1)), x)
    later = np.maximum(usual, odd)
    assert_same(greatest, values[later])
    assert_same(least, values[np.where(later < len(ordered), np.minimum(usual, odd), later)])


def test_only_a_dot_of_two_vectors_is_a_row_sum():
    a, v = normal(50, 300), normal(300)
    by_matrix, by_vector = in_every_way(lambda a, v: (a @ v, a[0] @ v), a, v)
    assert_same(by_matrix, dot(a, v[:, None])[:, 0])
    assert_same(by_vector, row_sums(a[0] * v))


@pytest.mark.parametrize("length", [17, 300, 1024, 5000])
def test_other_sums_are_groups_of_16(length):
    row, columns, apart = normal(37 * length), normal(length, 40), normal(length, 2, 40)
    sums = in_every_way(lambda x, y, z: (x.sum(), y.sum(0), z.sum((0, 2))), row, columns, apart)
    for got, wanted in zip(sums, (row_sums(row), in_groups(columns), in_groups(row_sums(apart))), strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("length", [1, 5, 40, 270])
def test_zeros_after_a_sum_and_other_rows_change_nothing(length):
    x, w = normal(3, length), normal(length, 9)

    @rp.jit
    def sums(x, w):
        return x.sum(1)[:1], w.sum(0), (x @ w)[:1], jnp.cumsum(x, 1)[:1, :length]

    for more in (1, 30, 700):
        padded = sums(np.pad(x, ((0, 0), (0, more))), np.pad(w, ((0, more), (0, 0))))
        for got, wanted in zip(padded, sums(x[:1], w), strict=True):
            assert_same(got, wanted)


def test_a_cumulative_sum_is_blocks_of_16():
    x = normal(160)
    within = np.cumsum(x.reshape(10, 16), 1)
    before = np.cumsum(np.append(ZERO, within[:-1, -1]))
    assert_same(in_every_way(jnp.cumsum, x)[0], (before[:, None] + within).ravel())


@pytest.mark.parametrize("precision", ["default", "high", "highest"])
def test_tagged_and_complex_dots(precision):
    a, b = normal(20, 333), normal(333, 1100)

    def products(a, b):
        return jnp.dot(a, b, precision=precision), (a + 1j * a[::-1]) @ (b[:, :9] - 2j), (a[:2] * 1j) @ b[:, :3]

    in_every_way(products, a, b, precision_model="tpu")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transcendentals_ignore_the_other_lanes(dtype):
    # Large arguments among small ones take another path through the trigonometric functions.
    x = (normal(4099) * 10.0 ** np.where(np.arange(4099) % 11, 1, 16 * normal(4099) ** 2 % 18)).astype(dtype)
    ops = [lax.sin, lax.cos, lax.tan, lax.log, lax.log1p, lax.exp, lax.expm1, lax.tanh, lax.erf, lax.erfc, lax.cbrt]
    ops += [lax.atan, lax.asinh, lax.sinh, lambda x: lax.pow(abs(x), x / 9), lambda x: lax.rem(x, x[::-1])]
    in_every_way(lambda x: [op(x) for op in ops], x)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(name):
    workload = WORKLOADS[name]
    with jax.enable_x64(False):
        in_every_way(workload.function, *(normal(*shape) for shape in workload.shapes), ways=WAYS[:3])


@pytest.mark.parametrize("seed", range(30))
def test_random_float_programs(seed):
    random = np.random.default_rng(seed)
    sizes = [1, 3, 8, 17, 64, 100, 300, 1030]
    x = normal(*random.choice(sizes[:-1], 2), random.choice(sizes[:4]), seed=seed)

    def program(x):
        random, results = np.random.default_rng(seed), []
        for _ in range(5):
            x = x.transpose(random.permutation(3)).astype(random.choice(["float32"] * 3 + ["bfloat16", "float64"]))
            axis, width = int(random.integers(3)), random.choice(sizes[: 8 if x.size < 9999 else 3])
            weights = jnp.sin(jnp.arange(x.shape[2] * width, dtype=np.float32)).reshape(width, -1).astype(x.dtype)
            steps = [
                lambda x=x, axis=axis: x - x.mean(axis, keepdims=True),
                lambda x=x, axis=axis: x * x.sum((axis, (axis + 1) % 3), keepdims=True),
                lambda x=x, axis=axis: jnp.cumsum(x, axis),
                lambda x=x, axis=axis: jax.nn.softmax(x, axis) + x,
                lambda x=x, weights=weights: x @ weights.T,
                lambda x=x: x * jnp.einsum("abc,dbc->ad", x, x).sum(1)[:, None, None],
            ]
            x = jnp.tanh(steps[random.integers(len(steps))]() / 7)
            results.append(x.sum())
        return x, results

    in_every_way(program, x, ways=WAYS[:3])


@pytest.mark.parametrize(
    "shape", [(2, 600, 70), (8, 513, 131), (13, 1000, 210), (16, 257, 300), (1, 2048, 67), (5, 1536, 130), (8, 512, 96)]
)
def test_a_few_rows_by_a_transpose_are_blocks_of_256_too(shape):
    rows, depth, columns = shape
    a, w = normal(rows, depth), normal(columns, depth)

    def ways(a, w):
        return a @ w.T, (w @ a.T).T, jnp.einsum("bik,bjk->bij", jnp.stack([a, a]), jnp.stack([w, w]))[1]

    for got in in_every_way(ways, a, w):
        assert_same(got, dot(a, w.T))
    in_every_way(lambda a, w: jnp.matmul(a, w.T, precision="high"), a, w, precision_model="tpu")
    in_every_way(lambda a, w: a @ w.T, a, w, accumulate="bf16")


def test_a_reversed_scan_goes_from_the_far_end_if_its_region_is_symmetric():
    x = normal(3, 100)
    for scan, y in ((lax.cumlogsumexp, x), (lax.cumsum, x + 1j * x[::-1])):
        (got,) = in_every_way(functools.partial(scan, axis=1, reverse=True), y)
        assert_same(got, np.asarray(rp.jit(functools.partial(scan, axis=1))(y[:, ::-1]))[:, ::-1])
    # This region keeps the last element that is not zero, so the order shows.
    (got,) = in_every_way(
        lambda x: lax.reduce_window(x, ZERO, lambda a, b: jnp.where(b == 0, a, b), (1, 100), (1, 1), ((0, 0), (0, 99))),
        x,
    )
    assert_same(got, np.broadcast_to(x[:, -1:], x.shape))


@pytest.mark.parametrize("cpu", [None, "x86-64-v3"])
def test_rounding_to_halves_in_hardware_changes_no_bit(cpu):
    tops = np.arange(1 << 19, dtype=np.uint32) << 13
    x = np.concatenate([tops + low for low in (0, 0xFFF, 0x1000, 0x1001, 0x1FFF)])[3:].view(np.float32)

    def roundings(x, one):
        return [each for y in (x, x * one) for each in (lax.reduce_precision(y, 5, 10), rp.round(y, "f16"))]

    got, wanted = (rp.jit(roundings, cpu=each)(x, np.float32(1)) for each in (cpu, "x86-64-v2"))
    np.testing.assert_array_equal(np.stack(got).view(np.uint32), np.stack(wanted).view(np.uint32))


@pytest.mark.parametrize("seed", range(12))
def test_the_built_in_dot_has_the_bits_of_generated_code(seed):
    random = np.random.default_rng(seed)
    batch, (rows, columns, depth) = (
        random.integers(1, 4),
        random.integers([32, 32, 4], [200, 200, 600]) * (1 + seed // 10 * 3),
    )
    orders = [("bik", "bki", "ibk", "kib")[seed % 4], ("bkj", "bjk", "kbj")[seed % 3]]
    sizes = {"b": batch, "i": rows, "j": columns, "k": depth}
    a, b = (normal(*(sizes[name] for name in order)) for order in orders)
    # A mapped file's arrays may lie at any address.
    a = np.frombuffer(b"\0" + a.tobytes(), np.float32, offset=1).reshape(a.shape)

    def product(a, b):
        return jnp.einsum(f"{orders[0]},{orders[1]}->bij", a, b)

    ways = [{}, {"threads": 3}, {"cpu": "x86-64-v3"}]
    (got,) = in_every_way(product, a, b, ways=ways)
    first = np.einsum(f"{orders[0]}->bik", a)[0, :9], np.einsum(f"{orders[1]}->bkj", b)[0]
    assert_same(got[0, :9], dot(*first))
    in_every_way(lambda a, b: (lambda c: c @ c.mT)(product(a, b)), a, b, ways=ways)
    in_every_way(lambda a, b: jnp.sort(product(a, b)), a, b, ways=ways)
