"""Whole JAX programs against XLA, in each form of text that users have."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tools import assert_same, normal, relative_error, run_jax, run_on_xla, tool
from workloads import WORKLOADS

X, Y, IMAGE = normal(37, 45), normal(37, 45, seed=1), normal(3, 13, 18, 20)
ROWS = np.array([3, -1, 36, 40, 3, 0, -50], np.int32)
NHWC = ("NHWC", "HWIO", "NHWC")
EVERYWHERE = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x"))


def pool(x, window, strides, padding="SAME"):
    return lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)


def swap_loop(x, y):
    return lax.fori_loop(0, 5, lambda i, s: (s[1], s[0] + s[1].T.T, s[0]), (x, y, y))


def stencil_loop(x):
    return lax.fori_loop(0, 4, lambda _, u: u.at[1:-1].set(u[2:] - u[:-2])[::-1], x)


def nested_loops(x):
    def row(total, r):
        r = lax.while_loop(lambda r: r.sum() < 99, lambda r: abs(r) * 2 + 1, r)
        return lax.cond(r[0] > 3, lambda: total + r, lambda: total), r

    return lax.scan(row, x[0], x)


def convolution_loss(x, w):
    y = lax.conv_general_dilated(
        x, w, (2, 1), "SAME", rhs_dilation=(1, 2), dimension_numbers=NHWC, feature_group_count=2
    )
    return (y * y).sum()


PROGRAMS = {
    "views": (lambda x: (x.T[::-1, 2:30:3].reshape(-1, 9) + 1, x[:, ::2].T.ravel(), x[::-2, ::-7]), X),
    "transposes": (
        lambda x: (
            x.transpose(0, 3, 2, 1) + 1,
            (x * 99).astype(np.int16).transpose(1, 0, 3, 2),
            x[0, :, 1].T * x[1, :, 0].T,
        ),
        normal(2, 45, 33, 64),
    ),
    "reshapes": (lambda x: x.transpose(2, 0, 3, 1).reshape(60, -1)[:, 6:].reshape(-1, 8) * 2, IMAGE),
    "broadcasts": (lambda x: (x + x[0] - x[:, :1], x[:, None, :3] * x[None, :5, 3:6]), X),
    "pad": (lambda x: (jnp.pad(x, ((1, 2), (19, 3))), lax.pad(x, x[0, 0], ((-2, 1, 1), (3, -4, 2)))), X),
    "concatenate": (
        lambda x, y: (jnp.concatenate([x, y[:, :3], 2 * x, y[:, :0]], 1), jnp.stack([x, y], 2), jnp.roll(x, 5)),
        X,
        Y,
    ),
    "iota": (lambda x: jnp.tril(x, 2) + jnp.arange(45, dtype=x.dtype), X),
    "dynamic_slices": (
        lambda x, i: (
            lax.dynamic_slice(x, (i[3], i[0]), (5, 20)),
            lax.dynamic_update_slice(x, x[:4, :19] + 1, (i[0], i[2])),
        ),
        X,
        ROWS,
    ),
    "gather": (lambda x, i: (x[i], x[:, i], x[i, i], jnp.take_along_axis(x[:7], i[:, None], 1, mode="clip")), X, ROWS),
    "scatter": (
        lambda x, i: (
            x.at[i].add(x[:7]),
            x.at[:, i].max(0.5),
            x.at[i, i].multiply(2.0),
            jax.vmap(lambda r, j: r.at[j].set(9.0))(x[:7], i),
        ),
        X,
        ROWS,
    ),
    "large_scatter": (
        lambda x, i: jnp.zeros((50, 300), x.dtype).at[i].add(x),
        normal(900, 300),
        np.arange(900) * 7 % 53,
    ),
    "reductions": (
        lambda x: (
            x.sum(),
            x.max(0),
            x.min((1, 3)),
            x.sum((0, 2)),
            x.argmax(3),
            x.argmin(1),
            (x > 2).any(2),
            x[:, :2].prod(1),
        ),
        IMAGE,
    ),
    "long_reductions": (
        lambda x: (x.sum(), x.sum(0), x.max(1), x.reshape(3, -1).min(1), x.reshape(-1, 3, 67).sum((0, 2))),
        normal(1009, 201) + 1,
    ),
    "softmax": (lambda x: (jax.nn.softmax(x), jax.nn.log_softmax(x, 1), jax.nn.standardize(x, (2, 3))), IMAGE),
    "scans": (
        lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1), jnp.cumsum(x.ravel())),
        X,
    ),
    "pooling": (
        lambda x: (
            pool(x, (1, 3, 3, 1), (1, 2, 2, 1)),
            pool(x, (1, 1, 2, 5), (1, 1, 1, 1)),
            lax.reduce_window(
                x,
                0.0,
                lax.add,
                (1, 2, 2, 2),
                (1, 1, 1, 2),
                ((0, 0), (1, 1), (0, 2), (3, 0)),
                (1, 2, 1, 2),
                (1, 1, 2, 1),
            ),
        ),
        IMAGE,
    ),
    "pooling_gradient": (
        jax.grad(
            lambda x: (
                (pool(x, (1, 3, 3, 1), (1, 2, 2, 1)) ** 2).sum() + pool(x, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").sum()
            )
        ),
        IMAGE,
    ),
    "convolution_gradient": (jax.grad(convolution_loss, (0, 1)), IMAGE, normal(3, 3, 10, 16)),
    "sort": (
        lambda x: (
            jnp.sort(x),
            jnp.argsort(jnp.round(x), 0),
            lax.sort((jnp.round(x), -x), num_keys=2),
            jnp.sort(x.ravel()),
        ),
        X,
    ),
    "top_k": (
        lambda x: (
            lax.top_k(x, 4),
            lax.top_k(jnp.round(x).ravel()[:70].reshape(1, 70).repeat(3, 0), 1),
            lax.top_k(jnp.round(x * 9).astype(np.int8).reshape(1, -1), 70),
            lax.top_k(jnp.sort(x.astype(ml_dtypes.bfloat16).ravel()), 7),
            lax.top_k(jnp.full(99, -128, np.int8), 3),
            lax.top_k(x > 1, 2),
            lax.top_k(jnp.round(abs(x)), 45),
            lax.top_k(x.ravel(), 1),
            lax.top_k(jnp.round(abs(x)).ravel(), 20),
        ),
        X,
    ),
    "swap_loop": (swap_loop, X, Y),
    "stencil_loop": (stencil_loop, X),
    "nested_loops": (nested_loops, X),
    "switch": (
        lambda x, i: [lax.switch(j, [jnp.sin, jnp.square, lambda v: v], x) for j in (i[5], i[5] + 1, i[3])],
        X,
        ROWS,
    ),
    "bitcasts": (lambda x: (lax.bitcast_convert_type(x, np.uint8), lax.bitcast_convert_type(x[:, :2], np.int64)), X),
    "complex": (
        lambda x, y: (
            abs(x + 1j * y),
            jnp.exp(x + 1j * y) / (y - 2j),
            (x + 1j * y) @ (y + 1j * x).T,
            jnp.sqrt(x + 1j * y).sum(0),
        ),
        X,
        Y,
    ),
    "random": (
        lambda i: (
            jax.random.normal(jax.random.key(i[0]), (50, 9), np.float32),
            jax.random.permutation(jax.random.key(i[2]), 40),
        ),
        ROWS,
    ),
    "chlo": (
        lambda x: (
            jnp.arcsinh(x),
            jax.scipy.special.erfc(x),
            jnp.square(x),
            jnp.nextafter(x, 0),
            jnp.arctan(x),
            jnp.cosh(x),
        ),
        X,
    ),
    "composite": (lax.composite(lambda x: x * 2, name="my.double"), X),
    "sharded": (lambda x: lax.optimization_barrier(lax.with_sharding_constraint(x, EVERYWHERE)) + 1, X),
    "empty": (lambda x: (x[:0] * 2, x[:0].sum(0), x[:, :0] @ x[:, :0].T, jnp.sort(x[:, :0])), X),
    "passes_through": (lambda x, y: (y, x, y, jnp.ones(3)), X, Y),
}

FORMS = {
    "stablehlo": lambda lowered: lowered.as_text(),
    "debug_info": lambda lowered: lowered.as_text(debug_info=True),
    "generic": lambda lowered: lowered.compiler_ir().operation.get_asm(print_generic_op_form=True),
    "hlo": lambda lowered: lowered.as_text("hlo"),
    "optimized_hlo": lambda lowered: lowered.compile().as_text(),
    "rp": lambda lowered: tool("rp-opt", "--rp-inline", "--rp-fuse", text=imported(lowered)).stdout,
}


def imported(lowered):
    return tool("rp-translate", "--import-stablehlo", text=lowered.as_text()).stdout


def assert_agree(got, wanted, tolerance=1e-5):
    for mine, theirs in zip(got, map(np.asarray, jax.tree.leaves(wanted)), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if mine.dtype.kind in "biu":
            assert_same(mine, theirs)
        else:
            finite = np.isfinite(theirs)
            np.testing.assert_array_equal(mine[~finite], theirs[~finite])
            assert relative_error(mine[finite], theirs[finite]) <= tolerance


def exported(text):
    return tool("rp-translate", "--export-stablehlo", text=text).stdout


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_in_every_form(name):
    function, *inputs = PROGRAMS[name]
    wanted = jax.jit(function)(*inputs)
    for form in FORMS.values():
        assert_agree(run_jax(function, *inputs, form=form), wanted)
    from_export = jax.export.export(jax.jit(function, keep_unused=True))(*inputs).mlir_module()
    assert_agree(run_jax(function, *inputs, form=lambda _: from_export), wanted)
    assert_agree(run_jax(function, *inputs, flags=["--optimize=false"]), wanted)
    assert_agree(run_on_xla(exported(imported(jax.jit(function, keep_unused=True).lower(*inputs))), inputs), wanted)


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "round_32m"])
def test_workload_from_stablehlo_and_hlo_and_back(name):
    workload = WORKLOADS[name]
    inputs = [normal(*shape, seed=i) for i, shape in enumerate(workload.shapes)]
    with jax.enable_x64(False):
        function = jax.jit(workload.function)
        wanted = function(*inputs)
        for form in ("stablehlo", "hlo", "optimized_hlo"):
            assert_agree(run_jax(workload.function, *inputs, form=FORMS[form]), wanted, workload.tolerance)
        assert_agree(run_on_xla(exported(imported(function.lower(*inputs))), inputs), wanted, 0)


@pytest.mark.parametrize(
    "name", ["bf16", "f8E4M3FN", "f16+up", "e5m2+subnormals+odd", "f8E4M3FNUZ+nearest_away+saturate", "mxfp4", "mxint8"]
)
def test_exported_roundings_give_the_same_bits_on_xla(name):
    x = normal(20, 70) * np.float32(4) ** np.arange(-10, 10, dtype=np.float32)[:, None]
    text = imported(jax.jit(jnp.negative).lower(x))
    rounded = tool("rp-opt", f"--rp-round=format={name} at=inputs", text=text).stdout
    assert_same(run_on_xla(exported(rounded), [x])[0], run_jax(jnp.negative, x, form=lambda _: rounded)[0])


def edge_values(dtype):
    if dtype is bool:
        return np.array([False, True])
    if np.issubdtype(dtype, np.integer):
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.min, info.max, info.max - 1]
        return np.array([v for v in values if v >= info.min], dtype)
    with np.errstate(over="ignore"):
        return np.array(
            [0, -0.0, 0.5, -0.5, 1, 1.5, 2.5, -3.5, 7, 300, -4e4, 3e9, -1e20, np.inf, -np.inf, np.nan]
        ).astype(dtype)


INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", [bool, *INTEGERS, *FLOATS])
def test_exact_ops_on_edge_values(dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    unary, binary = [], [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
    if dtype is not bool:
        unary += [lax.neg, lax.sign]
        binary += [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lambda a, b: lax.clamp(a, b, a * a)]
    if dtype in FLOATS:
        unary += [lax.abs, lax.floor, lax.ceil, lax.round, jnp.rint, lax.is_finite, lax.sqrt]
    else:
        unary += [lax.bitwise_not]
        binary += [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
    if dtype in INTEGERS:
        unary += [lax.clz, lax.population_count]
        binary += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]

    def everything(x, y):
        return [op(x) for op in unary], [op(x, y) for op in binary], [x.astype(t) for t in [bool, *INTEGERS, *FLOATS]]

    for got, wanted in zip(run_jax(everything, x, y), jax.tree.leaves(jax.jit(everything)(x, y)), strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("flags", [[], ["--cpu=x86-64-v3"]])
def test_integer_quotients_next_to_whole_numbers(dtype, flags):
    random = np.random.default_rng(0)
    y = (random.integers(1 << 32, size=30000).astype(dtype) >> random.integers(32, size=30000).astype(dtype)) | 1
    x = random.integers(1 << 32, size=30000).astype(dtype) // y * y + random.integers(-1, 2, 30000).astype(dtype)

    def function(x, y):
        return lax.div(x, y), lax.rem(x, y), lax.div(x, y[0])

    for got, wanted in zip(run_jax(function, x, y, flags=flags), function(x, y), strict=True):
        assert_same(got, wanted)


def test_wide_integers_round_once():
    x = np.array([(257 << 54) + 1, 257 << 54, -(257 << 54) - 1], np.int64)
    (got,) = run_jax(lambda x: x.astype(ml_dtypes.bfloat16), x)
    np.testing.assert_array_equal(got.astype(np.float64), [258 << 54, 256 << 54, -(258 << 54)])


@pytest.mark.parametrize(
    "dtype",
    [*FLOATS[:2], ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float4_e2m1fn],
)
def test_narrow_arithmetic_rounds_every_op(dtype):
    x, y = (3 * X).astype(dtype), (3 * Y).astype(dtype)

    def chain(x, y):
        return (x * y + x) - y, x * np.array(1.5, dtype)

    with np.errstate(all="ignore"):
        for got, wanted in zip(run_jax(chain, x, y), chain(x, y), strict=True):
            assert_same(got, wanted)
