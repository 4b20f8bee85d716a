"""A GPU's kernels give the CPU's bits."""

import functools
import json
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gpus import IS_REAL, assert_same_on_gpu, emulated_only
from test_differential import SIZES, Generator
from test_programs import PROGRAMS
from tools import normal
from units import BF16, E4M3, E5M2, F16, F32, operand
from workloads import WORKLOADS

dot = functools.partial(jnp.matmul, preferred_element_type=F32)
IS_LONG = IS_REAL or "RP_GPU_PROGRAMS" in os.environ


def with_specials(x):
    x = x.copy()
    x.ravel()[:: x.size // 5][:5] = [np.nan, -np.inf, np.inf, -0.0, 1e-41]
    return x


@pytest.mark.parametrize("name", [name for number, name in enumerate(PROGRAMS) if IS_LONG or number % 4 == 0])
def test_programs(name):
    assert_same_on_gpu(*PROGRAMS[name])


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("RP_GPU_PROGRAMS", "8").split(":"))))
def test_random_programs(seed):
    random = np.random.default_rng(seed)
    inputs = [random.integers(-999, 999, random.choice(SIZES, random.integers(1, 4)), np.int32) for _ in range(2)]

    def function(*values):
        generator = Generator(seed, values, inexact=seed % 3 > 0)
        generator.extend(generator.number(3, 14))
        return generator.values[-1], generator.pick(generator.values)

    with jax.enable_x64(False):
        assert_same_on_gpu(function, *inputs, device=["h100", "v100"][seed % 2])


@pytest.mark.parametrize("name", WORKLOADS if IS_LONG else ["softmax"])
def test_workloads(name):
    with jax.enable_x64(False):
        inputs = [normal(*shape, seed=i) for i, shape in enumerate(WORKLOADS[name].shapes)]
        assert_same_on_gpu(WORKLOADS[name].function, *inputs)


@pytest.mark.parametrize(
    "format", ["bf16", "f8E4M3FN", "e5m2+subnormals+odd", "f16+stochastic", "mxfp4", "nvfp4", "int4+scale=row", "nf4"]
)
def test_roundings_keep_the_nan_of_a_gpu(format):
    x = with_specials(normal(48, 96) * np.float32(2) ** np.arange(-24, 24, dtype=np.float32)[:, None])
    flags = [f"--round={format}", "--round-at=all"]
    assert_same_on_gpu(lambda x: (x * x[::-1], x - x, (x / x).astype(F16)), x, flags=flags)


def test_shifts_by_amounts_beyond_32_bits():
    x, amounts = np.full(5, -77, np.int64), np.array([3, 63, 64, 1 << 32, -(1 << 63)], np.int64)
    shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    assert_same_on_gpu(lambda x, amounts: [shift(x, amounts) for shift in shifts], x, amounts)


def test_transcendentals_leave_the_gpu_only_for_sleef():
    x, w = with_specials(20 * normal(40, 64)), normal(64, 24)
    inline = assert_same_on_gpu(lambda x: [op(x) for op in (lax.exp, lax.log, lax.tanh, lax.erf, lax.erfc)], x)
    mixed = assert_same_on_gpu(lambda x, w: jnp.sin(x @ w) @ w.T % 3, x, w)
    if not IS_REAL:
        assert inline.amounts("download") == [x.nbytes] * 5
        assert mixed.ptx.count("fma.rn.f32") >= 2 * 16


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_rows_of_any_length(dtype):
    def reductions(*all):
        return [(x.sum(1), x.max(1), (x > 2).any(1), jax.nn.softmax(x.astype(F32))) for x in all]

    shapes = [(300, 8), (37, 23), (70, 64), (3, 9001)]
    assert_same_on_gpu(reductions, *(normal(*shape, dtype=dtype) for shape in shapes))


@pytest.mark.parametrize("shape", [(30, 700, 45), (1, 300, 70), (9, 256, 9), (1500, 33, 1401), (1024, 272, 1024)])
def test_dots_in_each_layout(shape):
    rows, depth, columns = shape
    a, b = normal(rows, depth), normal(depth, columns)
    if rows < 1000:
        assert_same_on_gpu(
            lambda a, at, b, bt: (a @ b, at.T @ bt.T, jnp.tanh(a @ bt.T + b[0])), a, a.T.copy(), b, b.T.copy()
        )
    else:
        assert_same_on_gpu(lambda a, b: a @ b + b[0], a, b)


def test_a_sum_that_vanishes_keeps_its_sign():
    assert_same_on_gpu(jnp.matmul, np.full((9, 21), -1e-30, F32), np.full((21, 9), 1e-30, F32))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float64, BF16, np.complex64])
def test_dots_of_other_types(dtype):
    a, b = ((9 * normal(*shape)).astype(dtype) for shape in [(3, 20, 300), (3, 300, 36)])
    assert_same_on_gpu(jnp.matmul, a, b)


@pytest.mark.parametrize(
    "flag",
    [
        "--accumulate=bf16",
        "--accumulate=f16+down",
        "--accumulate=bf16+stochastic",
        "--accumulate=unit+terms=7+fraction=9+promote=21",
        "--accumulate=unit+terms=128+fraction=27",
        "--precision-model=tpu",
        "--recipe=w4a4_mxfp4",
        "--optimize=false",
    ],
)
def test_accumulators_and_recipes(flag):
    def layer(x, w):
        return jnp.dot(jax.nn.relu(x @ w), w.T, precision="highest")

    assert_same_on_gpu(layer, normal(20, 160), normal(160, 32), flags=[flag, "--weight-argnums=1"])


@pytest.mark.parametrize(
    ("activations", "weights", "device", "instruction"),
    [
        ("mxfp4", "mxfp4", "h100", "m16n8k32.row.col.s32"),
        ("nvfp4", "nvfp4", "a100", "m16n8k16.row.col.s32"),
        ("int8+scale=row", "int4+scale=256", "h100", "m16n8k32.row.col.s32"),
        ("int8+scale=row", "int8+scale=row", "v100", None),
        ("uint8+scale=row+zero_point", "int4+scale=32", "h100", None),
        ("mxfp8_e4m3", "mxfp4", "h100", None),
    ],
)
def test_a_tile_applies_the_scales_of_codes(tmp_path, activations, weights, device, instruction):
    (tmp_path / "recipe.json").write_text(json.dumps({"activations": activations, "weights": weights}))
    flags = [f"--recipe={tmp_path}/recipe.json", "--weight-argnums=1"]
    trace = assert_same_on_gpu(lambda x, w: x @ w.T + 1, normal(19, 560), normal(21, 560), flags=flags, device=device)
    if not IS_REAL:
        assert instruction in trace.ptx if instruction else "mma" not in trace.ptx
        assert len(trace.amounts("launch")) < 18


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
def test_convolutions(layout):
    def convolve(x, w):
        x, w = (
            each.transpose([usual.index(c) for c in own])
            for each, usual, own in zip((x, w), ("NHWC", "HWIO"), layout[:2], strict=True)
        )
        return [
            lax.conv_general_dilated(x, w, (2, 1), "SAME", None, (1, 2), layout, 2),
            lax.conv_general_dilated(x, w, (1, 1), [(2, -1), (0, 3)], (2, 1), None, layout, 2),
        ]

    assert_same_on_gpu(convolve, normal(2, 9, 11, 64), normal(3, 3, 32, 24))


@pytest.mark.parametrize(
    ("device", "accumulate", "left", "right", "instruction"),
    [
        ("h100", "h100", F16, F16, "mma.sync.aligned.m16n8k16"),
        ("h100", "h100", F32, F32, "mma.sync.aligned.m16n8k8"),
        ("h100", "h100", E4M3, E5M2, "wgmma.mma_async"),
        ("h100", "h100+fast", E4M3, E4M3, "wgmma.mma_async"),
        ("a100", "a100", BF16, BF16, "mma.sync.aligned.m16n8k16"),
        ("a100", "a100", F32, F32, "mma.sync.aligned.m16n8k8"),
        ("l40", "l40", E5M2, E4M3, "mma.sync.aligned.m16n8k32"),
        ("b200", "h100", BF16, BF16, "mma.sync.aligned.m16n8k16"),
        ("h100", "a100", BF16, BF16, None),
        ("h100", "h100+fraction=11", E4M3, E4M3, None),
        ("b200", "b200", E4M3, E4M3, None),
        ("v100", "v100", F16, F16, None),
    ],
)
def test_tensor_cores_serve_their_own_sums_alone(device, accumulate, left, right, instruction):
    kinds = ["normal", "wide", "sparse", "subnormal"]
    x = np.concatenate([operand(kind, left, 5, 165) for kind in kinds])
    y = operand("normal", right, 165, 21, seed=1)
    trace = assert_same_on_gpu(dot, x, y, flags=[f"--accumulate={accumulate}"], device=device)
    if not IS_REAL:
        assert instruction in trace.ptx if instruction else "mma" not in trace.ptx


@pytest.mark.skipif(not IS_LONG, reason="it takes the emulator long")
@pytest.mark.parametrize("dtype", [BF16, E4M3])
def test_tensor_cores_in_their_largest_tiles(dtype):
    x, y = operand("normal", dtype, 1500, 40), operand("normal", dtype, 40, 1408, seed=1)
    assert_same_on_gpu(dot, x, y, flags=["--accumulate=h100"])


@pytest.mark.parametrize(("accumulate", "dtype"), [("h100", BF16), ("f16", F32)])
def test_attention_resumes_its_sums_in_a_tile(accumulate, dtype):
    flags = ["--attention=tiled+keys=32", f"--accumulate={accumulate}"]
    assert_same_on_gpu(lambda x: jax.nn.dot_product_attention(x, x, x), normal(1, 70, 2, 24, dtype=dtype), flags=flags)


def test_scatters_keep_the_order_of_their_updates():
    def scatters(x, rows, updates):
        overlapping = lax.ScatterDimensionNumbers((1,), (), (0,))
        return (
            x.at[rows].add(updates),
            x.at[rows].set(updates),
            x[:, 0].at[rows].add(updates[:, 0]),
            lax.scatter_add(x.ravel(), rows[:, None], updates, overlapping),
            lax.dynamic_update_slice(x, updates[:3, :40], (rows[0], rows[1])),
        )

    rows = np.random.default_rng(0).integers(-3, 14, 50, np.int32)
    assert_same_on_gpu(scatters, normal(11, 300), rows, normal(50, 300))


def test_the_gradient_of_overlapping_pools():
    def loss(x):
        pools = [((1, 3, 3), (1, 2, 2), "SAME"), ((2, 4, 1), (1, 1, 3), "VALID")]
        return sum((lax.reduce_window(x, -np.inf, lax.max, *pool) ** 3).sum() for pool in pools)

    assert_same_on_gpu(jax.grad(loss), np.round(3 * normal(3, 13, 14)) / 7)


def test_sorts_and_scans():
    def function(x):
        return jnp.argsort(x, 1), jnp.sort(x, 0), lax.top_k(x, 5), lax.top_k(x, 90), jnp.cumsum(x, 1), lax.cummax(x, 0)

    assert_same_on_gpu(function, np.round(9 * normal(19, 203)) / 7)


@pytest.mark.parametrize("direction", ["LT", "NE"])
def test_a_comparator_that_is_no_order(direction):
    def unordered(lowered):
        text, count = re.subn(
            r"compare +LT, (%\w+), (%\w+), +TOTALORDER", rf"compare {direction}, \1, \2", lowered.as_text()
        )
        assert count == 1
        return text

    x = np.where(normal(3, 333, seed=1) > 1, np.nan, normal(3, 333))
    assert_same_on_gpu(jnp.argsort, x, form=unordered)


@emulated_only
def test_rounding_loads_and_stores_four_at_once():
    trace = assert_same_on_gpu(jnp.negative, normal(1 << 14), flags=["--round=bf16"])
    assert re.findall(r"(?:ld|st)\.global\S*", trace.ptx) == ["ld.global.nc.v4.b32", "st.global.v4.b32"]
